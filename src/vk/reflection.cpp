#include "vk/reflection.h"

#include <algorithm>
#include <spirv-tools/optimizer.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/math.h"

namespace pumice::gpu {
namespace {

using Id = std::uint32_t;
using Words = std::span<const std::uint32_t>;
using enum spv::Op;

/// Validates the shader, and turns its specialization constants into plain ones.
std::vector<std::uint32_t> specialized(Words spirv, Words specialization, bool spirv_1_6) {
  std::unordered_map<std::uint32_t, std::vector<std::uint32_t>> values;
  for (std::uint32_t id = 0; id < specialization.size(); ++id) values[id] = {specialization[id]};
  spvtools::Optimizer optimizer(spirv_1_6 ? SPV_ENV_VULKAN_1_3 : SPV_ENV_VULKAN_1_1);
  std::string complaint;
  optimizer.SetMessageConsumer([&](spv_message_level_t level, const char* /*file*/,
                                   const spv_position_t& /*position*/, const char* message) {
    if (level <= SPV_MSG_ERROR && complaint.empty()) complaint = message;
  });
  optimizer.RegisterPass(spvtools::CreateSetSpecConstantDefaultValuePass(values))
      .RegisterPass(spvtools::CreateFreezeSpecConstantValuePass())
      .RegisterPass(spvtools::CreateFoldSpecConstantOpAndCompositePass());
  std::vector<std::uint32_t> result;
  if (!optimizer.Run(spirv.data(), spirv.size(), &result))
    fail("its SPIR-V is not valid: {}", complaint.substr(0, complaint.find('\n')));
  return result;
}

std::string text_in(Words words) { return reinterpret_cast<const char*>(words.data()); }

/// It relies on the SPIR-V being valid. Comments give the operands that the specification lists.
class Reflector {
 public:
  explicit Reflector(Words spirv) {
    constexpr std::size_t kHeaderWords = 5;
    for (Words rest = spirv.subspan(kHeaderWords); !rest.empty();) {
      const std::size_t size = rest[0] >> spv::WordCountShift;
      const Instruction& added = instructions_.emplace_back(
          static_cast<spv::Op>(rest[0] & spv::OpCodeMask), rest.subspan(1, size - 1));
      bool has_result = false;
      bool has_type = false;
      spv::HasResultAndType(added.op, &has_result, &has_type);
      if (has_result) definitions_[added.operands[has_type ? 1 : 0]] = added;
      rest = rest.subspan(size);
    }
  }

  Reflection run() && {
    for (const auto& [op, operands] : instructions_) add(op, operands);
    return std::move(found_);
  }

 private:
  struct Instruction {
    spv::Op op{};
    Words operands;
  };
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
    if (op == OpName) names_[operands[0]] = text_in(operands.subspan(1));
    if (op == OpExecutionMode || op == OpExecutionModeId) add_mode(operands);
    if (op == OpDecorate) add_decoration(operands);
    if (op == OpVariable) add_variable(operands);
    if (op == OpTypeCooperativeMatrixKHR) add_matrix(operands);
    if (op == OpTypeArray && definitions_.at(operands[2]).op == OpConstant &&
        integer(operands[2]) < 1) {
      fail("an array has the length {}", integer(operands[2]));
    }
    if (op >= OpGroupNonUniformElect && op <= OpGroupNonUniformQuadSwap) {
      // The result's type, the result, the scope, and for AllEqual the value.
      const bool votes = op == OpGroupNonUniformAllEqual;
      found_.subgroup_extended_types |=
          is_extended(votes ? definitions_.at(operands[3]).operands[0] : operands[0]);
    }
  }

  // The entry point, the mode, its arguments.
  void add_mode(Words operands) {
    const auto mode = static_cast<spv::ExecutionMode>(operands[1]);
    for (int axis = 0; axis < 3; ++axis) {
      if (mode == spv::ExecutionMode::LocalSize) found_.workgroup.at(axis) = operands[2 + axis];
      if (mode == spv::ExecutionMode::LocalSizeId)
        found_.workgroup.at(axis) = integer(operands[2 + axis]);
    }
  }

  // The target, the decoration, its arguments. Decorations follow the modes, which they override.
  void add_decoration(Words operands) {
    const auto decoration = static_cast<spv::Decoration>(operands[1]);
    if (decoration == spv::Decoration::DescriptorSet) resources_[operands[0]].set = operands[2];
    if (decoration == spv::Decoration::Binding) resources_[operands[0]].binding = operands[2];
    if (decoration == spv::Decoration::BuiltIn &&
        static_cast<spv::BuiltIn>(operands[2]) == spv::BuiltIn::WorkgroupSize) {
      const Instruction& sizes = definitions_.at(operands[0]);
      if (sizes.op != OpConstantComposite) fail("the size of its workgroup is not known");
      for (int axis = 0; axis < 3; ++axis)
        found_.workgroup.at(axis) = integer(sizes.operands[2 + axis]);
    }
  }

  // The pointer's type, the result, the storage class, and perhaps an initializer.
  void add_variable(Words operands) {
    using enum spv::StorageClass;
    const auto storage = static_cast<spv::StorageClass>(operands[2]);
    const Id type = definitions_.at(operands[0]).operands[2];
    if (storage == Workgroup) {
      shared_.append(extent_of(type));
      found_.shared_bytes = shared_.bytes;
      found_.initializes_shared |= operands.size() > 3;
    } else if (storage == Function || storage == Private) {
      found_.largest_private_bytes = std::max(found_.largest_private_bytes, extent_of(type).bytes);
    } else if (storage != Input) {
      Reflection::Resource& resource = found_.resources.emplace_back(resources_[operands[1]]);
      resource.name = names_[names_.contains(type) ? type : operands[1]];
      resource.storage = storage;
    }
  }

  // The result, the component's type, the scope, the rows, the columns, the use.
  void add_matrix(Words operands) {
    const auto& [op, component] = definitions_.at(operands[1]);
    found_.matrices.push_back({op == OpTypeFloat, op == OpTypeInt && component[2] != 0,
                               component[1], integer(operands[2]), integer(operands[3]),
                               integer(operands[4]),
                               static_cast<spv::CooperativeMatrixUse>(integer(operands[5]))});
  }

  // A constant has its type, its result and its lowest word; a type its result, width and sign.
  std::int64_t integer(Id id) const {
    const auto& [op, operands] = definitions_.at(id);
    if (op == OpConstantNull) return 0;
    if (op != OpConstant) unsupported("a size cannot be worked out from its constants");
    if (operands.size() > 3)
      return static_cast<std::int64_t>(std::uint64_t{operands[3]} << 32U | operands[2]);
    const bool is_signed = definitions_.at(operands[0]).operands[2] != 0;
    return is_signed ? std::int64_t{static_cast<std::int32_t>(operands[2])} : operands[2];
  }

  bool is_extended(Id type) const {
    const auto& [op, operands] = definitions_.at(type);
    if (op == OpTypeVector) return is_extended(operands[1]);
    return (op == OpTypeInt && operands[1] != 32) || (op == OpTypeFloat && operands[1] < 32);
  }

  // After the result come a width, or an element's type and a count, or the members' types.
  Extent extent_of(Id type) const {
    const auto& [op, operands] = definitions_.at(type);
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

  std::vector<Instruction> instructions_;
  std::unordered_map<Id, Instruction> definitions_;
  std::unordered_map<Id, std::string> names_;
  std::unordered_map<Id, Reflection::Resource> resources_;
  Extent shared_;
  Reflection found_;
};

}  // namespace

Reflection reflect(Words spirv, Words specialization, bool spirv_1_6) {
  const std::vector<std::uint32_t> fixed = specialized(spirv, specialization, spirv_1_6);
  return Reflector(fixed).run();
}

}  // namespace pumice::gpu
