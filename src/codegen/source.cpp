// The parts of a shader, joined into its text.
#include <regex>

#include "base/disk_cache.h"
#include "codegen/shader.h"

namespace pumice::codegen {
namespace {

/// The first group of each match.
std::vector<std::string> find_all(const std::string& text, const std::regex& pattern) {
  std::vector<std::string> names;
  for (std::sregex_iterator it(text.begin(), text.end(), pattern), end; it != end; ++it)
    names.push_back((*it)[1]);
  return names;
}

}  // namespace

std::string Shader::declaration(const Slot& slot, int index, int binding) const {
  if (slot.binding.descriptor == Descriptor::Uniform) return "";
  // A user's shader may read what it writes.
  const bool user = value().is<ir::Custom>();
  if (slot.binding.descriptor != Descriptor::Buffer) {
    const ir::Layout& layout = graph()[slot.value].layout;
    const auto [qualifier, prefix] = row_of(layout.format);
    if (!slot.binding.writes) {
      return fmt::format("layout(binding = {}) uniform {}texture{}D x{};\n", binding, prefix,
                         layout.dimensions(), index);
    }
    return fmt::format("layout(binding = {}, {}) {}uniform {}image{}D x{};\n", binding, qualifier,
                       user ? "" : "writeonly ", prefix, layout.dimensions(), index);
  }
  const bool updates = user || slot.value == kStatus || slot.accesses.contains(Access::Words1) ||
                       slot.accesses.contains(Access::Floats);
  const std::string_view use = !slot.binding.writes ? "readonly " : (updates ? "" : "writeonly ");
  std::string text;
  for (const Access access : slot.accesses) {
    const AccessRow row = row_of(access);
    const std::string name = fmt::format("{}_{}", index, row.suffix);
    const int word = slot.binding.address_word;
    if (word < 0) {
      text += fmt::format("layout(binding = {}) {}buffer X{} {{ {} x{}[]; }};\n", binding, use,
                          name, row.type, name);
    } else {
      text += fmt::format(
          "layout(buffer_reference, buffer_reference_align = {5}) {0}buffer X{1} {{ {2} data[]; "
          "}};\n"
          "#define x{1} X{1}(uvec2(p{3}, p{4})).data\n",
          use, name, row.type, word, word + 1, row.bytes);
    }
  }
  return text;
}

std::string Shader::header(bool for_user) {
  // A mode of rounding would apply to a user's own arithmetic too.
  const bool rounds = caps().rounds_halves && !caps().packs_to_nearest && !for_user;
  if (rounds) {
    require_extension("GL_EXT_shader_explicit_arithmetic_types_float16");
    require_extension("GL_EXT_spirv_intrinsics");
  }
  define("ROUNDS_HALVES", rounds ? 1 : 0);
  define("KEEPS_SMALL_HALVES", caps().keeps_small_halves ? 1 : 0);
  define("PRECISE_IS_FREE", caps().precise_is_free ? 1 : 0);
  define("SUBGROUP", uses_subgroups_ ? subgroup_ : 1);
  define("PRESERVE_NAN", caps().preserves_nan ? 1 : 0);
  define("PACKS_TO_NEAREST", caps().packs_to_nearest ? 1 : 0);
  define("PACKS_INFINITIES", caps().packs_infinities ? 1 : 0);
  define("NATIVE_INT64", caps().int64 ? 1 : 0);
  define("USES_FLOAT64", uses_float64_ ? 1 : 0);
  if (uses_int64_ && caps().int64)
    require_extension("GL_EXT_shader_explicit_arithmetic_types_int64");
  if (caps().preserves_nan) require_extension("GL_EXT_spirv_intrinsics");
  require_extension("GL_EXT_control_flow_attributes");

  std::string text = "#version 450\n";
  for (const std::string& extension : extensions_)
    text += fmt::format("#extension {} : require\n", extension);
  return text + "\n";
}

std::string Shader::declarations(Dispatch& dispatch) {
  std::string text = definitions_ + "\n";
  if (target_.tabled) {
    std::string reads;
    for (int word = 0; word < count(words_); ++word) {
      text += fmt::format("int p{};\n", word);
      reads += fmt::format(" p{0} = words[{0} + row];", word);
    }
    text += fmt::format("#define ROW_WORDS {}\n#define READ_ROW(words, row){}\nint group_of_row;\n",
                        count(words_), reads);
  } else if (!words_.empty()) {
    text += "layout(push_constant) uniform pumice_Parameters {";
    for (int word = 0; word < count(words_); ++word) text += fmt::format(" int p{};", word);
    text += " };\n";
  }
  for (int index = 0; index < count(slots_); ++index) {
    const Binding& binding = slots_[index].binding;
    text += declaration(slots_[index], index, count(dispatch.shader.descriptors));
    dispatch.bindings.push_back(binding);
    if (binding.address_word < 0) dispatch.shader.descriptors.push_back(binding.descriptor);
  }
  dispatch.words = words_;
  return text + "\n" + glsl_file("prelude.glsl");
}

Dispatch Shader::finish(std::string_view kernel, int threads, const ir::Index& groups) && {
  define("THREADS", threads);
  if (!caps().unrolls) define("unroll", "dont_unroll");
  if (!target_.tabled && target_.bound(groups) > caps().workgroups_per_axis)
    define("GROUPS", uniform(groups));
  // As a push constant, the number leaves layers of one shape with one shader.
  if (uses_overflow_) define("OVERFLOW_ERROR", word(overflow_error_ + 1));
  // With vkCmdDispatchBase in place of this word, NVIDIA's driver can give wrong results.
  const int first_group_word =
      in_pieces_ && !target_.tabled && count(words_) < kPushWords ? count(words_) : -1;
  define("FIRST_GROUP", first_group_word >= 0 ? word(0) : "0");
  Dispatch dispatch{.shader = {.name = std::string(kernel),
                               .glsl = header(false) + "layout(local_size_x_id = 0) in;\n\n",
                               .specialization = {static_cast<std::uint32_t>(threads)},
                               .subgroup = subgroup_,
                               .full_subgroups = uses_subgroups_},
                    .groups = groups,
                    .most_groups = std::max<int64_t>(target_.bound(groups), 1),
                    .first_group_word = first_group_word,
                    .may_overflow = uses_overflow_};
  std::string& glsl = dispatch.shader.glsl;
  glsl += declarations(dispatch) + glsl_file("math.glsl");
  const std::string body = glsl_file(fmt::format("{}.glsl", kernel));
  // These files are parsed only by shaders that call a function with the file's name as a prefix.
  // Each may use those after it.
  std::string libraries;
  for (const std::string_view library : {"draws", "bessel", "special", "libm64", "libm", "philox",
                                         "nibbles", "levels", "float8", "turns"}) {
    const auto calls = [prefix = fmt::format("{}_", library)](const std::string& text) {
      return text.find(prefix) != std::string::npos;
    };
    // The others may need features, and a kernel's own calls may be switched off.
    if (calls(hooks_) || calls(libraries) || (library == "turns" && calls(body)))
      libraries.insert(0, glsl_file(fmt::format("{}.glsl", library)));
  }
  glsl += libraries;
  if (uses_int64_) glsl += glsl_file("int64.glsl");
  if (uses_overflow_) glsl += glsl_file("overflow.glsl");
  // A kernel says with this line where the generated functions go.
  constexpr std::string_view kMarker = "#pragma hooks\n";
  const std::size_t marker = body.find(kMarker);
  if (target_.tabled) glsl += "#define main main_of_row\n";
  glsl += body.substr(0, marker) + hooks_ + body.substr(marker + kMarker.size());
  if (target_.tabled) glsl += glsl_file("table.glsl");
  return dispatch;
}

Dispatch Shader::finish_for_user(const std::string& source, std::array<int, 3> workgroup) && {
  require_extension("GL_GOOGLE_cpp_style_line_directive");
  Dispatch dispatch{.shader = {.name = "of your own", .glsl = header(true)}};
  std::string ours = declarations(dispatch);
  if (uses_int64_) ours += glsl_file("int64.glsl");

  static const std::regex function(R"(\n\w+ (\w+)\()");
  static const std::regex macro(R"(#define (\w+))");
  std::set<std::string> hidden;
  for (const std::string& name : find_all(ours, function)) hidden.insert(name);
  // Both sides of an #if may give a name, one as a function and the other as a macro.
  const std::vector<std::string> macros = find_all(ours, macro);
  for (const std::string& name : macros) hidden.erase(name);
  for (int word = 0; word < count(words_); ++word) hidden.insert(fmt::format("p{}", word));
  for (int slot = 0; slot < count(slots_); ++slot) hidden.insert(fmt::format("x{}", slot));

  std::string& glsl = dispatch.shader.glsl;
  glsl += fmt::format("layout(local_size_x = {}, local_size_y = {}, local_size_z = {}) in;\n",
                      workgroup[0], workgroup[1], workgroup[2]);
  for (const std::string& name : hidden) glsl += fmt::format("#define {0} pumice_{0}\n", name);
  glsl += ours + hooks_;
  hidden.insert(macros.begin(), macros.end());
  for (const std::string& name : hidden) glsl += fmt::format("#undef {}\n", name);
  glsl += source;
  return dispatch;
}

Dispatch Shader::finish_compiled(const std::vector<std::uint32_t>& spirv) && {
  Dispatch dispatch{.shader = {.name = "of your own", .spirv = spirv}};
  declarations(dispatch);
  const std::string_view bytes(reinterpret_cast<const char*>(spirv.data()), spirv.size() * 4);
  dispatch.shader.glsl = "// SPIR-V " + fingerprint(bytes);
  for (const Descriptor kind : dispatch.shader.descriptors)
    dispatch.shader.glsl += fmt::format(" {}", static_cast<int>(kind));
  return dispatch;
}

}  // namespace pumice::codegen
