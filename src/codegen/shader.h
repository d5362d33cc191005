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

  int64_t bound(const ir::Index& size) const { return ir::upper_bound(size, symbols); }
};

/// The ways in which a shader can see a buffer.
enum class Access : std::uint8_t { Words1, Words2, Words4, Bits8, Bits16, Halves, Floats };

/// The shader of one value while it is put together: bindings, parameters, definitions and hooks,
/// which finish() places before a hand-written kernel.
class Shader {
 public:
  Shader(const Target& target, ir::ValueId value);

  const Target& target() const { return target_; }
  const ir::Graph& graph() const { return target_.graph; }
  const Capabilities& caps() const { return target_.caps; }
  ir::ValueId id() const { return id_; }
  const ir::Value& value() const { return graph()[id_]; }

  void define(std::string_view name, std::string_view text);
  void define(std::string_view name, const ir::Index& size);
  void append(std::string_view text) { hooks_ += text; }
  void require_extension(std::string name) { extensions_.insert(std::move(name)); }
  /// Numbers invocations by subgroup and lets them shuffle, if the device can.
  void use_subgroups(int threads);

  /// GLSL for an integer: a literal, or a push constant.
  std::string number(int64_t value);
  /// GLSL for a size that is the same for all invocations.
  std::string uniform(const ir::Index& size);
  /// The GLSL type of a compute type.
  std::string_view type(DType dtype);

  /// The name of the array through which a value's buffer is read or written.
  std::string buffer(ir::ValueId value, Access access);
  /// Where the value starts in that array, in its own elements.
  int64_t start(ir::ValueId value) const;
  std::string image(ir::ValueId value);
  std::string status();

  /// `kernel` names a file in src/kernels.
  Dispatch finish(std::string_view kernel, int threads, const ir::Index& groups) &&;

 private:
  struct Slot {
    Binding binding;
    ir::ValueId value = 0;
    std::set<Access> accesses = {};
  };

  void assign_slots();
  std::string declaration(const Slot& slot, int index, int binding) const;
  std::string preamble(int threads, const ir::Index& groups);

  const Target& target_;
  ir::ValueId id_;
  std::vector<Slot> slots_;
  std::map<ir::ValueId, int> slot_of_;
  std::vector<ir::Index> words_;
  std::set<std::string> extensions_;
  std::string definitions_;
  std::string hooks_;
  bool uses_int64_ = false;
  bool uses_float64_ = false;
  bool uses_subgroups_ = false;
};

/// The text of a file in src/kernels, with its #include lines expanded.
std::string glsl_file(std::string_view name);

}  // namespace pumice::codegen
