#include "vk/reflection.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/math.h"

namespace pumice::gpu {
namespace {

using spirv::Id;
using spirv::Words;
using enum spv::Op;

std::string text_in(Words words) { return reinterpret_cast<const char*>(words.data()); }

/// Comments give the operands that the specification lists.
class Reflector {
 public:
  explicit Reflector(Words words) : module_(words) {}

  Reflection run() && {
    for (const auto& [op, operands] : module_.instructions()) {
      add(op, operands);
      follow_pointers(op, operands);
    }
    for (const auto& id : found_.workgroup_ids)
      if (id) found_.constant_ids.erase(*id);
    return std::move(found_);
  }

 private:
  struct Extent {
    std::int64_t bytes = 0;
    std::int64_t alignment = 1;

    void append(const Extent& member) {
      bytes = checked_add(round_up(bytes, member.alignment), member.bytes);
      alignment = std::max(alignment, member.alignment);
    }
    std::int64_t stride() const { return round_up(bytes, alignment); }
  };

  void add(spv::Op op, Words operands) {
    if (op == OpCapability) found_.capabilities.insert(static_cast<spv::Capability>(operands[0]));
    if (op == OpExtension) found_.extensions.insert(text_in(operands));
    if (op == OpEntryPoint) {  // The model, the function, its name.
      found_.computes &=
          static_cast<spv::ExecutionModel>(operands[0]) == spv::ExecutionModel::GLCompute;
      found_.entry_points.push_back(text_in(operands.subspan(2)));
    }
    if (op == OpName) names_[operands[0]] = text_in(operands.subspan(1));
    if (op == OpExecutionMode || op == OpExecutionModeId) add_mode(operands);
    if (op == OpDecorate) add_decoration(operands);
    if (op == OpVariable) add_variable(operands);
    if (op == OpTypeCooperativeMatrixKHR) add_matrix(operands);
    if (op == OpTypeArray && module_.is_known(operands[2]) && integer(operands[2]) < 1)
      fail("an array has the length {}", integer(operands[2]));
    if (op >= OpGroupNonUniformElect && op <= OpGroupNonUniformQuadSwap) {
      // The result's type, the result, the scope, and for AllEqual the value.
      const bool votes = op == OpGroupNonUniformAllEqual;
      found_.subgroup_extended_types |=
          is_extended(votes ? module_[operands[3]].operands[0] : operands[0]);
    }
  }

  /// Finds the resources that are written to.
  void follow_pointers(spv::Op op, Words operands) {
    const bool derives = op == OpAccessChain || op == OpInBoundsAccessChain || op == OpCopyObject ||
                         op == OpImageTexelPointer ||
                         (op == OpLoad && module_[operands[0]].op == OpTypeImage);
    if (derives && resource_of_.contains(operands[2]))
      resource_of_[operands[1]] = resource_of_.at(operands[2]);
    const bool stores = op == OpStore || op == OpCopyMemory || op == OpImageWrite ||
                        op == OpAtomicStore || op == OpCooperativeMatrixStoreKHR;
    const bool updates = (op >= OpAtomicExchange && op <= OpAtomicXor) || op == OpAtomicFAddEXT;
    if (!stores && !updates) return;
    if (const auto found = resource_of_.find(operands[stores ? 0 : 2]); found != resource_of_.end())
      found_.resources[found->second].written = true;
  }

  void set_workgroup(Words constants) {
    for (int axis = 0; axis < 3; ++axis) {
      found_.workgroup.at(axis) = integer(constants[axis]);
      found_.workgroup_ids.at(axis) = module_.decoration(constants[axis], spv::Decoration::SpecId);
    }
  }

  // The entry point, the mode, its arguments.
  void add_mode(Words operands) {
    const auto mode = static_cast<spv::ExecutionMode>(operands[1]);
    if (mode == spv::ExecutionMode::LocalSize)
      std::ranges::copy(operands.subspan(2), found_.workgroup.begin());
    if (mode == spv::ExecutionMode::LocalSizeId) set_workgroup(operands.subspan(2));
  }

  // The target, the decoration, its arguments. Decorations follow the modes, which they override.
  void add_decoration(Words operands) {
    const auto decoration = static_cast<spv::Decoration>(operands[1]);
    if (decoration == spv::Decoration::SpecId) found_.constant_ids.insert(operands[2]);
    if (decoration == spv::Decoration::BuiltIn &&
        static_cast<spv::BuiltIn>(operands[2]) == spv::BuiltIn::WorkgroupSize) {
      const auto& [op, sizes] = module_[operands[0]];
      if (op != OpConstantComposite && op != OpSpecConstantComposite)
        fail("the size of its workgroup is not known");
      set_workgroup(sizes.subspan(2));
    }
  }

  // The pointer's type, the result, the storage class, and perhaps an initializer.
  void add_variable(Words operands) {
    using enum spv::StorageClass;
    const auto storage = static_cast<spv::StorageClass>(operands[2]);
    const Id type = module_[operands[0]].operands[2];
    if (storage == Workgroup) {
      shared_.append(extent_of(type));
      found_.shared_bytes = shared_.bytes;
      found_.initializes_shared |= operands.size() > 3;
    } else if (storage == Function || storage == Private) {
      found_.largest_private_bytes = std::max(found_.largest_private_bytes, extent_of(type).bytes);
    } else if (storage != Input) {
      const Id id = operands[1];
      resource_of_[id] = count(found_.resources);
      found_.resources.push_back(
          {names_[names_.contains(type) ? type : id], storage,
           module_.decoration(id, spv::Decoration::DescriptorSet).value_or(0),
           module_.decoration(id, spv::Decoration::Binding).value_or(0), kind_of(type, storage),
           laid_out_bytes(type)});
    }
  }

  // The result, the component's type, the scope, the rows, the columns, the use.
  void add_matrix(Words operands) {
    const auto& [op, component] = module_[operands[1]];
    found_.matrices.push_back({op == OpTypeFloat, op == OpTypeInt && component[2] != 0,
                               component[1], integer(operands[2]), integer(operands[3]),
                               integer(operands[4]),
                               static_cast<spv::CooperativeMatrixUse>(integer(operands[5]))});
  }

  std::int64_t integer(Id id) const { return module_.integer(id); }

  std::string kind_of(Id type, spv::StorageClass storage) const {
    const spv::Op op = module_[type].op;
    if (op == OpTypeStruct) {
      const bool stored = storage == spv::StorageClass::StorageBuffer ||
                          module_.decoration(type, spv::Decoration::BufferBlock);
      return stored ? "buffer" : "uniform";
    }
    if (op != OpTypeImage && op != OpTypeSampledImage) return "";
    // The result, the texel's type, the dimensions, depth, layers, samples, 2 for storage, the
    // format.
    const Words image = module_[op == OpTypeImage ? type : module_[type].operands[1]].operands;
    const auto dimensions = static_cast<spv::Dim>(image[2]);
    const auto& [texel_op, texel] = module_[image[1]];
    if ((dimensions != spv::Dim::Dim2D && dimensions != spv::Dim::Dim3D) || image[3] == 1 ||
        image[4] != 0 || image[5] != 0 || texel[1] != 32) {
      return "";
    }
    const std::string_view prefix = texel_op == OpTypeFloat ? "" : (texel[2] != 0 ? "i" : "u");
    const std::string_view suffix = dimensions == spv::Dim::Dim2D ? "2D" : "3D";
    if (image[6] != 2)
      return fmt::format("{}{}{}", prefix, op == OpTypeImage ? "texture" : "sampler", suffix);
    std::string format = spv::ImageFormatToString(static_cast<spv::ImageFormat>(image[7]));
    format[0] = static_cast<char>(format[0] - 'A' + 'a');
    return fmt::format("{} {}image{}", format, prefix, suffix);
  }

  /// Up to the end of the last element, by the decorations. Those of a matrix are on its member.
  std::int64_t laid_out_bytes(Id type, Id block = 0, int member = 0) const {
    using enum spv::Decoration;
    const auto& [op, operands] = module_[type];
    std::int64_t end = 0;
    if (op == OpTypeStruct) {
      for (int i = 0; i + 1 < count(operands); ++i) {
        end = std::max(end, checked_add(module_.decoration(type, Offset, i).value_or(0),
                                        laid_out_bytes(operands[i + 1], type, i)));
      }
    } else if (op == OpTypeArray) {
      end = checked_add(
          checked_mul(module_.decoration(type, ArrayStride).value_or(0), integer(operands[2]) - 1),
          laid_out_bytes(operands[1], block, member));
    } else if (op == OpTypeMatrix) {
      const Words column = module_[operands[1]].operands;
      std::int64_t vectors = operands[2];
      std::int64_t length = column[2];
      if (module_.decoration(block, RowMajor, member)) std::swap(vectors, length);
      end = (vectors - 1) * module_.decoration(block, MatrixStride, member).value_or(0) +
            length * extent_of(column[1]).bytes;
    } else {
      end = extent_of(type).bytes;
    }
    return end;
  }

  bool is_extended(Id type) const {
    const auto& [op, operands] = module_[type];
    if (op == OpTypeVector) return is_extended(operands[1]);
    return (op == OpTypeInt && operands[1] != 32) || (op == OpTypeFloat && operands[1] < 32);
  }

  // After the result come a width, or an element's type and a count, or the members' types.
  Extent extent_of(Id type) const {
    const auto& [op, operands] = module_[type];
    if (op == OpTypeBool) return {4, 4};
    if (op == OpTypePointer) return {8, 8};
    if (op == OpTypeInt || op == OpTypeFloat) return {operands[1] / 8, operands[1] / 8};
    if (op == OpTypeStruct) {
      Extent whole;
      for (const Id member : operands.subspan(1)) whole.append(extent_of(member));
      return {whole.stride(), whole.alignment};
    }
    if (op != OpTypeVector && op != OpTypeMatrix && op != OpTypeArray) return {};  // It is opaque.
    const Extent element = extent_of(operands[1]);
    const std::int64_t length = op == OpTypeArray ? integer(operands[2]) : operands[2];
    if (op == OpTypeVector) return {element.bytes * length, element.bytes * (length == 2 ? 2 : 4)};
    return {checked_mul(element.stride(), length), element.alignment};
  }

  spirv::Module module_;
  std::unordered_map<Id, std::string> names_;
  std::unordered_map<Id, int>
      resource_of_;  ///< for variables, and the pointers and images from them
  Extent shared_;
  Reflection found_;
};

}  // namespace

Reflection reflect(Words module) { return Reflector(module).run(); }

}  // namespace pumice::gpu
