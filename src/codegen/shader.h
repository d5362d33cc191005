#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/capabilities.h"
#include "codegen/dispatch.h"
#include "ir/graph.h"

namespace pumice::codegen {

/// What kernels are generated for.
struct Target {
  const ir::Graph& graph;
  const Capabilities& caps;
  std::span<const ir::Range> symbols;  ///< the size class
  std::span<const Place> places;       ///< by value
  Place status;
  /// Passes sizes and strides at run time, so that one shader serves tensors of many shapes.
  bool generic = false;
  /// Some kernel rounds to float16 what the model does not, and reports if that overflows.
  bool narrows = false;
  /// One dispatch serves many calls. Each has a row of a table, with its words and its addresses.
  bool tabled = false;
  std::map<ir::ValueId, std::vector<ir::ValueId>> side_outputs = {};  ///< by their producer

  int64_t bound(const ir::Index& size) const { return ir::upper_bound(size, symbols); }
};

/// The ways in which a shader can see a buffer.
enum class Access : std::uint8_t { Words1, Words2, Words4, Bits8, Bits16, Floats };

struct AccessRow {
  std::string_view suffix;
  std::string_view type;
  int bytes;  ///< that an address must be a multiple of
  std::string_view extension = {};
};

constexpr AccessRow row_of(Access access) {
  constexpr std::array<AccessRow, 6> kRows = {{
      {"1", "uint", 4},
      {"2", "uvec2", 8},
      {"4", "uvec4", 16},
      {"u8", "uint8_t", 1, "GL_EXT_shader_8bit_storage"},
      {"u16", "uint16_t", 2, "GL_EXT_shader_16bit_storage"},
      {"f", "float", 4, "GL_EXT_shader_atomic_float"},
  }};
  return kRows.at(static_cast<std::size_t>(access));
}

/// The shader of one value while it is put together: bindings, parameters, definitions and hooks,
/// which finish() places before a hand-written kernel.
class Shader {
 public:
  /// `overflow_error` is the number of the error that it reports if a rounding overflows.
  Shader(const Target& target, ir::ValueId value, int overflow_error, Allowance allowance);

  const Target& target() const { return target_; }
  const ir::Graph& graph() const { return target_.graph; }
  const Capabilities& caps() const { return target_.caps; }
  const Allowance& allowance() const { return allowance_; }
  /// What goes before a long loop. A driver may unroll it, unless that has cost too many registers.
  std::string_view loop_hint() const { return allowance_.refusals > 0 ? "[[dont_unroll]] " : ""; }
  ir::ValueId id() const { return id_; }
  const ir::Value& value() const { return graph()[id_]; }
  std::span<const ir::ValueId> side_outputs() const;

  void define(std::string_view name, std::string_view text);
  void define(std::string_view name, const ir::Index& size);
  void append(std::string_view text) { hooks_ += text; }
  void require_extension(std::string name) { extensions_.insert(std::move(name)); }
  /// Numbers invocations by subgroups of that size and lets them shuffle, unless the size is 0.
  void use_subgroups(int threads, int size);
  /// Asks for that size, on which the result does not depend.
  void prefer_subgroups(int size) { subgroup_ = size; }
  /// Lets its workgroups be shared among several dispatches, if a push word is left for that.
  void allow_pieces() { in_pieces_ = true; }

  /// GLSL for an integer: a literal, or a push constant.
  std::string number(int64_t value);
  /// Whether a number that may differ from one shape to the next should be a push constant.
  bool passes_numbers() const;
  /// GLSL for a size that is the same for all invocations.
  std::string uniform(const ir::Index& size);
  /// A push constant of its own.
  std::string word(const ir::Index& bits);
  /// The GLSL type of a compute type.
  std::string_view type(DType dtype);

  /// The name of the array through which a value's buffer is read or written, for up to 2 GiB.
  std::string buffer(ir::ValueId value, Access access);
  /// An element of that array, for a buffer of any size.
  std::string element(ir::ValueId value, Access access, const std::string& index);
  /// The bytes in that array.
  int64_t reach(ir::ValueId value) const { return slots_[slot_of_.at(value)].binding.place.bytes; }
  /// Where the value starts in that array, in its own elements.
  int64_t start(ir::ValueId value) const;
  std::string image(ir::ValueId value);
  std::string fetch_texel(ir::ValueId value, const std::string& position);
  std::string status();
  /// Provides overflow.glsl, and has the kernel report at its end what that has noted.
  void use_overflow();
  void note_exchanges(ir::ValueId value) { slots_[slot_of_.at(value)].binding.exchanges = true; }
  /// Whether it writes to state, which must not get what follows from an overflow.
  bool protects_state() const;
  int binding_of(ir::ValueId value) const;

  /// `kernel` names a file in src/kernels.
  Dispatch finish(std::string_view kernel, int threads, const ir::Index& groups) &&;
  /// `source` sees the hooks, but no other name of Pumice's unless with the prefix `pumice_`.
  Dispatch finish_for_user(const std::string& source, std::array<int, 3> workgroup) &&;
  /// For a user's shader that needs only its bindings and its words.
  Dispatch finish_compiled(const std::vector<std::uint32_t>& spirv) &&;

 private:
  static constexpr ir::ValueId kStatus = -1;

  struct Slot {
    Binding binding;
    ir::ValueId value = 0;
    std::set<Access> accesses = {};
  };

  void add_slot(ir::ValueId value, bool writes);
  void add_status_slot();
  void assign_slots();
  void assign_user_slots();
  void check_slots();
  int most_words() const { return target_.tabled ? kRowWords : kPushWords; }
  // In source.cpp.
  std::string declaration(const Slot& slot, int index, int binding) const;
  std::string header(bool for_user);
  /// Also gives `dispatch` its bindings and words.
  std::string declarations(Dispatch& dispatch);

  const Target& target_;
  ir::ValueId id_;
  int overflow_error_;
  Allowance allowance_;
  int subgroup_ = 0;
  std::vector<Slot> slots_;
  std::map<ir::ValueId, int> slot_of_;
  std::vector<ir::Index> words_;
  int own_words_ = 0;  ///< the words up to here are not shared
  std::set<std::string> extensions_;
  std::string definitions_;
  std::string hooks_;
  bool in_pieces_ = false;
  bool uses_int64_ = false;
  bool uses_float64_ = false;
  bool uses_subgroups_ = false;
  bool uses_overflow_ = false;
};

/// The text of a file in src/kernels, with its #include lines expanded.
std::string glsl_file(std::string_view name);

}  // namespace pumice::codegen
