// What a user's shader is given: its constants, its blocks, and functions for each tensor.
#include <fmt/ranges.h>

#include "ir/packing.h"
#include "kernels/kernels.h"

namespace pumice::kernels {

using ir::UserKernel;

namespace {

struct ScalarRow {
  std::string_view type;
  std::string_view from_word;
};

ScalarRow row_of(UserKernel::Scalar scalar) {
  constexpr std::array<ScalarRow, 4> kRows = {
      {{"int", "int"}, {"uint", "uint"}, {"float", "intBitsToFloat"}, {"bool", "bool"}}};
  return kRows.at(static_cast<std::size_t>(scalar));
}

class Accessors {
 public:
  Accessors(Shader& shader, const UserKernel::Tensor& tensor, ir::ValueId id)
      : shader_(shader),
        tensor_(tensor),
        id_(id),
        stored_(shader.graph()[id]),
        packed_(tensor.layout, tensor.rank, stored_.layout.format),
        sizes_(packed_.original(stored_.sizes)),
        type_(shader.type(stored_.dtype)) {
    if (stored_.dtype == DType::Int64 && !shader.caps().int64)
      unsupported("{} is int64, which this device's shaders lack; convert it to int32",
                  tensor.name);
  }

  void define() {
    shader_.append(fmt::format("const int {}_rank = {};\n\n", tensor_.name, tensor_.rank));
    define_by_axis("size", sizes_);
    const ir::Shape strides = packed_.strides(sizes_);
    define_by_axis("stride", {strides.end() - tensor_.rank, strides.end()});
    Hook numel(shader_, fmt::format("int {}_numel()", tensor_.name));
    numel.finish(numel.index(ir::product(sizes_)));
    const bool texture = stored_.layout.is_texture();
    for (const bool flat : {false, true}) {
      if (tensor_.reads) define_load(flat);
      if (tensor_.writes && !texture) define_store(flat);
    }
    if (texture) define_texels();
  }

 private:
  void define_by_axis(std::string_view what, const ir::Shape& values) {
    Hook hook(shader_, fmt::format("int {}_{}(int axis)", tensor_.name, what));
    for (int axis = 0; axis < count(values); ++axis) {
      hook.line(fmt::format("if (axis == {} || axis == {}) return {};", axis, axis - count(values),
                            hook.index(values[axis])));
    }
    hook.finish("1");
  }

  std::vector<std::string> parameters(bool flat) const {
    std::vector<std::string> names;
    for (int axis = 0; axis < (flat ? 1 : tensor_.rank); ++axis)
      names.push_back(fmt::format("int i{}", axis));
    return names;
  }

  /// Leaves the function by `otherwise` unless the parameters are within the tensor.
  ir::Coords checked_coords(Hook& hook, bool flat, std::string_view otherwise) const {
    const ir::Shape extents = flat ? ir::Shape{ir::product(sizes_)} : sizes_;
    ir::Coords coords;
    for (const Index& extent : extents) {
      const std::string name = fmt::format("i{}", coords.size());
      hook.line(fmt::format("if (uint({}) >= uint({})) {};", name, hook.index(extent), otherwise));
      coords.push_back(hook.variable(name, extent));
    }
    if (ir::product(sizes_).is(0)) return ir::Coords(stored_.rank());
    return packed_.stored_coords(flat ? ir::unflatten(coords[0], sizes_) : coords);
  }

  void define_load(bool flat) {
    Hook hook(shader_, fmt::format("{} {}_load{}({})", type_, tensor_.name, flat ? "_flat" : "",
                                   fmt::join(parameters(flat), ", ")));
    const ir::Coords at = checked_coords(hook, flat, fmt::format("return {}(0)", type_));
    hook.finish(hook.value(ir::load(id_, stored_.dtype, at)));
  }

  void define_store(bool flat) {
    std::vector<std::string> names = parameters(flat);
    names.push_back(fmt::format("{} value", type_));
    Hook hook(shader_, fmt::format("void {}_store{}({})", tensor_.name, flat ? "_flat" : "",
                                   fmt::join(names, ", ")));
    hook.store_to(id_);
    const ir::Coords at = checked_coords(hook, flat, "return");
    hook.store({{at, hook.named("value", stored_.dtype)}});
    hook.finish();
  }

  /// `texel`, which is the one at `at`, with zeros where it is padding. Memory that is new, shared
  /// or an application's may have anything there.
  std::string without_padding(const std::string& texel) const {
    const ir::Layout& layout = stored_.layout;
    const int elements = layout.per_texel();
    if ((stored_.sizes.back() % elements).is(0)) return texel;
    // The packed axis varies fastest along its side of the texture.
    const std::string size =
        fmt::format("{}_size({})", tensor_.name, -1 - static_cast<int>(tensor_.layout.packing));
    const std::string first = fmt::format("at[{0}] % (({1} + {2} - 1) / {2}) * {2}",
                                          layout.directions.back(), size, elements);
    return fmt::format("mix({}(0), {}, lessThan({} + ivec4(0, 1, 2, 3) / {}, ivec4({})))",
                       codegen::texel_type(layout), texel, first, 4 / elements, size);
  }

  void define_texels() {
    Hook hook(shader_, fmt::format("ivec3 {}_extents()", tensor_.name));
    std::vector<std::string> sides;
    for (const Index& side : stored_.layout.extents(stored_.sizes))
      sides.push_back(hook.index(side));
    hook.finish(fmt::format("ivec3({})", fmt::join(sides, ", ")));

    const std::string type = codegen::texel_type(stored_.layout);
    const std::string inside =
        fmt::format("all(lessThan(uvec3(at), uvec3({}_extents())))", tensor_.name);
    const std::string at = stored_.layout.dimensions() == 2 ? "at.xy" : "at";
    if (tensor_.reads) {
      shader_.append(fmt::format("{0} {1}_load_texel(ivec3 at) {{ return {2} ? {3} : {0}(0); }}\n",
                                 type, tensor_.name, inside,
                                 without_padding(shader_.fetch_texel(id_, at))));
    }
    if (tensor_.writes) {
      shader_.append(fmt::format(
          "void {}_store_texel(ivec3 at, {} texel) {{ if ({}) imageStore({}, {}, {}); }}\n",
          tensor_.name, type, inside, shader_.image(id_), at, without_padding("texel")));
    }
  }

  Shader& shader_;
  const UserKernel::Tensor& tensor_;
  ir::ValueId id_;
  const ir::Value& stored_;
  ir::Packed packed_;
  ir::Shape sizes_;
  std::string_view type_;
};

void check_workgroup(const std::array<int, 3>& size, const Capabilities& caps) {
  if (int64_t{size[0]} * size[1] * size[2] <= caps.invocations &&
      size[1] <= caps.workgroup_height && size[2] <= caps.workgroup_depth) {
    return;
  }
  unsupported(
      "a workgroup of {} is too large; this device takes {} invocations, of which {} along y and "
      "{} "
      "along z",
      fmt::join(size, " x "), caps.invocations, caps.workgroup_height, caps.workgroup_depth);
}

Dispatch from_glsl(Shader shader, const ir::Custom& op) {
  const UserKernel& user = *op.kernel;
  // What has a name of the user's comes after Pumice's own names have been hidden.
  std::string named;
  std::vector<std::string> threads;
  for (const Index& along : op.threads)
    threads.push_back(along.is(1) ? "1" : shader.uniform(along));
  shader.append(
      fmt::format("ivec3 thread_count() {{ return ivec3({}); }}\n\n", fmt::join(threads, ", ")));
  for (int i = 0; i < count(user.push); ++i) {
    const auto [type, from_word] = row_of(user.push[i].type);
    named += fmt::format("{} {} = {}(pumice_{});\n", type, user.push[i].name, from_word,
                         shader.word(op.push_constants[i]));
  }
  std::vector<std::uint32_t> specialization;
  for (const UserKernel::Constant& constant : user.specialization) {
    named += fmt::format("layout(constant_id = {0}) const {1} {2} = {1}(1);\n",
                         specialization.size(), row_of(constant.type).type, constant.name);
    specialization.push_back(constant.bits);
  }
  std::map<int, int64_t> block_bytes;
  for (int i = 0; i < count(user.blocks); ++i) {
    const int binding = shader.binding_of(op.blocks[i]->value);
    block_bytes[binding] = user.blocks[i].bytes;
    named += fmt::format(
        "#line 1 \"uniforms[{0}]\"\nlayout(std140, binding = {1}) uniform pumice_Block{0} {{ {2}\n"
        "}};  // {3} bytes\n",
        i, binding, user.blocks[i].members, user.blocks[i].bytes);
  }
  for (int i = 0; i < count(user.tensors); ++i)
    Accessors(shader, user.tensors[i], op.tensors[i]->value).define();

  Dispatch dispatch = std::move(shader).finish_for_user(
      fmt::format("{}#line 1 \"source\"\n{}\n", named, user.glsl), user.workgroup);
  dispatch.shader.specialization = std::move(specialization);
  dispatch.shader.block_bytes = std::move(block_bytes);
  return dispatch;
}

Dispatch from_spirv(Shader shader, const ir::Custom& op) {
  for (const Index& bits : op.push_constants) shader.word(bits);
  return std::move(shader).finish_compiled(op.kernel->spirv);
}

}  // namespace

Dispatch custom(Shader shader) {
  const ir::Custom& op = *shader.value().as<ir::Custom>();
  const UserKernel& user = *op.kernel;
  check_workgroup(user.workgroup, shader.caps());
  std::array<Index, 3> grid;
  for (int axis = 0; axis < 3; ++axis) {
    grid.at(axis) = ceil_div(op.threads[axis], user.workgroup.at(axis));
    const int64_t most = axis == 0 ? shader.caps().workgroups_per_axis : kMostGroupRows;
    if (shader.target().bound(grid.at(axis)) > most)
      unsupported("the launch has over {} workgroups along {}", most, "xyz"[axis]);
  }
  Dispatch dispatch = (user.spirv.empty() ? from_glsl : from_spirv)(std::move(shader), op);
  dispatch.shader.user_workgroup = user.workgroup;
  dispatch.grid = grid;
  dispatch.label = fmt::format("kernel {}", ir::to_string(op.threads));
  return dispatch;
}

}  // namespace pumice::kernels
