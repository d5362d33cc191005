#include "codegen/shader.h"

#include <algorithm>
#include <array>
#include <limits>

namespace pumice::codegen {
namespace {

using ir::Index;
using ir::ValueId;

constexpr ValueId kStatus = -1;

struct AccessRow {
  std::string_view suffix;
  std::string_view type;
  std::string_view extension = {};
};

constexpr std::array<AccessRow, 7> kAccesses = {{
    {"1", "uint"},
    {"2", "uvec2"},
    {"4", "uvec4"},
    {"u8", "uint8_t", "GL_EXT_shader_8bit_storage"},
    {"u16", "uint16_t", "GL_EXT_shader_16bit_storage"},
    {"f16", "float16_t", "GL_EXT_shader_explicit_arithmetic_types_float16"},
    {"f32", "float"},
}};

const AccessRow& row_of(Access access) { return kAccesses.at(static_cast<std::size_t>(access)); }

Place hull(const Place& a, const Place& b) {
  const int64_t offset = std::min(a.offset, b.offset);
  return {a.region, offset, std::max(a.end(), b.end()) - offset};
}

}  // namespace

Shader::Shader(const Target& target, ValueId value) : target_(target), id_(value) {
  assign_slots();
}

void Shader::assign_slots() {
  std::vector<ValueId> reads;
  bool checks = false;
  value().for_each_expr([&](const ir::Expr& expr) {
    ir::for_each_node(expr, [&](const ir::Expr& node) {
      checks |= node->op == ir::Op::Check;
      if (node->op == ir::Op::Load && std::ranges::count(reads, node->value) == 0)
        reads.push_back(node->value);
    });
  });
  const auto in_buffer = [&](ValueId id) { return !graph()[id].layout.is_texture(); };
  const auto needed =
      std::ranges::count_if(reads, in_buffer) + (in_buffer(id_) ? 1 : 0) + (checks ? 1 : 0);
  // Past this many, descriptors cost more than they are worth even where they are allowed.
  constexpr int kMostBuffers = 24;
  const bool tight = needed > std::min(caps().storage_buffers, kMostBuffers);

  slot_of_[id_] = 0;
  slots_.push_back(
      {{target_.places[id_], in_buffer(id_) ? Descriptor::Buffer : Descriptor::StorageImage, true},
       id_});
  for (const ValueId id : reads) {
    const Place& place = target_.places[id];
    // When bindings are tight, what is read from one buffer shares one.
    const auto shared = std::ranges::find_if(slots_, [&](const Slot& slot) {
      return tight && in_buffer(id) && !slot.binding.writes &&
             slot.binding.place.region == place.region &&
             hull(slot.binding.place, place).bytes <= caps().binding_bytes;
    });
    slot_of_[id] = static_cast<int>(shared - slots_.begin());
    if (shared != slots_.end()) {
      shared->binding.place = hull(shared->binding.place, place);
    } else {
      slots_.push_back(
          {{place, in_buffer(id) ? Descriptor::Buffer : Descriptor::SampledImage}, id});
    }
  }
  if (checks) {
    slot_of_[kStatus] = count(slots_);
    slots_.push_back({{.place = target_.status, .writes = true, .shared_status = true}, kStatus});
  }

  int descriptors = 0;
  for (Slot& slot : slots_) {
    Binding& binding = slot.binding;
    if (binding.descriptor != Descriptor::Buffer) continue;
    if (binding.place.bytes <= caps().binding_bytes) {
      ++descriptors;
      continue;
    }
    if (!caps().buffer_address) {
      unsupported("a tensor takes {} bytes, and this device's shaders reach only {}",
                  binding.place.bytes, caps().binding_bytes);
    }
    binding.address_word = count(words_);
    words_.insert(words_.end(), 2, Index(0));
    require_extension("GL_EXT_buffer_reference");
    require_extension("GL_EXT_buffer_reference_uvec2");
  }
  if (descriptors > caps().storage_buffers) {
    unsupported("the kernel needs {} buffers, and this device offers {}", descriptors,
                caps().storage_buffers);
  }
}

void Shader::define(std::string_view name, std::string_view text) {
  definitions_ += fmt::format("#define {} {}\n", name, text);
}

void Shader::define(std::string_view name, const Index& size) {
  define(name, size.is_constant() ? fmt::to_string(size.offset()) : uniform(size));
}

void Shader::use_subgroups(int threads) {
  uses_subgroups_ = caps().subgroup != 0 && threads % caps().subgroup == 0;
  if (uses_subgroups_) require_extension("GL_KHR_shader_subgroup_shuffle");
}

std::string Shader::number(int64_t value) {
  if (value != static_cast<std::int32_t>(value))
    unsupported("the index {} does not fit 32 bits", value);
  // Small numbers are lanes and window sizes, which differ little from one tensor to the next.
  constexpr int64_t kSmall = 8;
  constexpr int kWordsKeptFree = 8;
  if (target_.generic && std::abs(value) > kSmall && count(words_) < kPushWords - kWordsKeptFree) {
    return uniform(value);
  }
  return value < 0 ? fmt::format("({})", value) : fmt::to_string(value);
}

std::string Shader::uniform(const Index& size) {
  if (size.is(0) || (size.is_constant() && !target_.generic)) return number(size.offset());
  const auto word = std::ranges::find(words_, size) - words_.begin();
  if (word == kPushWords) unsupported("the kernel depends on over {} sizes that vary", kPushWords);
  if (word == count(words_)) words_.push_back(size);
  return fmt::format("p{}", word);
}

std::string_view Shader::type(DType dtype) {
  switch (compute_type(dtype)) {
    case DType::Bool:
      return "bool";
    case DType::Int32:
      return "int";
    case DType::Int64:
      uses_int64_ = true;
      return "i64";
    case DType::Float64:
      if (!caps().float64) unsupported("this device has no float64");
      uses_float64_ = true;
      return "double";
    default:
      return "float";
  }
}

std::string Shader::buffer(ValueId value, Access access) {
  const int slot = slot_of_.at(value);
  slots_[slot].accesses.insert(access);
  if (!row_of(access).extension.empty()) require_extension(std::string(row_of(access).extension));
  return fmt::format("x{}_{}", slot, row_of(access).suffix);
}

int64_t Shader::start(ValueId value) const {
  const int64_t bytes =
      target_.places[value].offset - slots_[slot_of_.at(value)].binding.place.offset;
  return bytes / static_cast<int64_t>(item_size(graph()[value].stored));
}

std::string Shader::image(ValueId value) {
  require_extension("GL_EXT_samplerless_texture_functions");
  return fmt::format("x{}", slot_of_.at(value));
}

std::string Shader::status() { return buffer(kStatus, Access::Words1) + "[0]"; }

std::string Shader::declaration(const Slot& slot, int index, int binding) const {
  if (slot.binding.descriptor != Descriptor::Buffer) {
    const ir::Value& tensor = graph()[slot.value];
    const int rank = tensor.layout.kind == ir::Layout::Kind::Texture2D ? 2 : 3;
    if (!slot.binding.writes)
      return fmt::format("layout(binding = {}) uniform texture{}D x{};\n", binding, rank, index);
    return fmt::format("layout(binding = {}, rgba{}f) writeonly uniform image{}D x{};\n", binding,
                       item_size(tensor.stored) * 8, rank, index);
  }
  const bool updates = slot.value == kStatus || slot.accesses.contains(Access::Words1);
  const std::string_view use = !slot.binding.writes ? "readonly " : (updates ? "" : "writeonly ");
  std::string text;
  for (const Access access : slot.accesses) {
    const std::string name = fmt::format("{}_{}", index, row_of(access).suffix);
    const int word = slot.binding.address_word;
    if (word < 0) {
      text += fmt::format("layout(binding = {}) {}buffer X{} {{ {} x{}[]; }};\n", binding, use,
                          name, row_of(access).type, name);
    } else {
      text += fmt::format(
          "layout(buffer_reference) {0}buffer X{1} {{ {2} data[]; }};\n#define x{1} "
          "X{1}(uvec2(p{3}, p{4})).data\n",
          use, name, row_of(access).type, word, word + 1);
    }
  }
  return text;
}

std::string Shader::preamble(int threads, const Index& groups) {
  define("THREADS", threads);
  define("SUBGROUP", uses_subgroups_ ? caps().subgroup : 1);
  define("PRESERVE_NAN", caps().preserves_nan ? 1 : 0);
  define("PACKS_TO_NEAREST", caps().packs_to_nearest ? 1 : 0);
  define("NATIVE_INT64", caps().int64 ? 1 : 0);
  define("USES_FLOAT64", uses_float64_ ? 1 : 0);
  if (target_.bound(groups) > caps().workgroups_per_axis) define("GROUPS", uniform(groups));
  if (uses_int64_ && caps().int64)
    require_extension("GL_EXT_shader_explicit_arithmetic_types_int64");
  if (caps().preserves_nan) require_extension("GL_EXT_spirv_intrinsics");
  require_extension("GL_EXT_control_flow_attributes");

  std::string text = "#version 450\n";
  for (const std::string& extension : extensions_)
    text += fmt::format("#extension {} : require\n", extension);
  text += "\n" + definitions_ + "\n";
  if (!words_.empty()) {
    text += "layout(push_constant) uniform Parameters {";
    for (int word = 0; word < count(words_); ++word) text += fmt::format(" int p{};", word);
    text += " };\n";
  }
  return text;
}

Dispatch Shader::finish(std::string_view kernel, int threads, const Index& groups) && {
  Dispatch dispatch{.shader = {.name = std::string(kernel),
                               .glsl = preamble(threads, groups),
                               .specialization = {static_cast<std::uint32_t>(threads)},
                               .full_subgroups = uses_subgroups_},
                    .groups = groups};
  ShaderSource& shader = dispatch.shader;
  for (int index = 0; index < count(slots_); ++index) {
    const Binding& binding = slots_[index].binding;
    shader.glsl += declaration(slots_[index], index, count(shader.descriptors));
    dispatch.bindings.push_back(binding);
    if (binding.address_word < 0) shader.descriptors.push_back(binding.descriptor);
  }
  shader.glsl += "\n" + glsl_file("prelude.glsl") + glsl_file("math.glsl");
  // These files are parsed only by shaders that call a function with the file's name as a prefix.
  for (const char* library : {"libm", "libm64", "philox"}) {
    if (hooks_.find(fmt::format("{}_", library)) == std::string::npos) continue;
    shader.glsl += glsl_file(fmt::format("{}.glsl", library));
  }
  if (uses_int64_) shader.glsl += glsl_file("int64.glsl");
  const std::string body = glsl_file(fmt::format("{}.glsl", kernel));
  // A kernel says with this line where the generated functions go.
  constexpr std::string_view kMarker = "#pragma hooks\n";
  const std::size_t marker = body.find(kMarker);
  shader.glsl += body.substr(0, marker) + hooks_ + body.substr(marker + kMarker.size());
  dispatch.words = std::move(words_);
  return dispatch;
}

}  // namespace pumice::codegen
