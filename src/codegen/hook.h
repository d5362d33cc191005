#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "codegen/shader.h"

namespace pumice::codegen {

/// One element that an invocation writes.
struct Lane {
  ir::Coords coords;
  ir::Expr value;
  ir::Expr valid = ir::boolean(true);
};

/// vec4, ivec4 or uvec4.
std::string texel_type(const ir::Layout& layout);

/// `text`, or zero where the bool `guard` is false.
inline std::string guarded(const std::string& guard, const std::string& text,
                           std::string_view type) {
  return guard.empty() ? text : fmt::format("{} ? {} : {}(0)", guard, text, type);
}

/// A generated GLSL function. Everything is scalar, and equal lines are written once. Vector loads
/// arise because lanes whose addresses provably lie in the same 16 bytes ask for the same line.
class Hook {
 public:
  /// `signature` is GLSL, such as "vec4 load_a(int row, int k)".
  Hook(Shader& shader, std::string_view signature);

  /// An int of the GLSL code that lies from 0 to below `extent`.
  ir::Index variable(std::string name, const ir::Index& extent);
  /// Any other GLSL value, for use in expressions.
  ir::Expr named(std::string text, DType dtype);

  std::string index(const ir::Index& index);
  std::string value(const ir::Expr& expr) { return emit(expr, ""); }
  /// The same, but a compiler cannot fuse the last step of a float with what is done to it next.
  std::string settled(const ir::Expr& expr) { return settle(expr, value(expr)); }
  /// A uint that the elements fill as `stored`. If they all came from one word, it is that word.
  std::string packed(DType stored, std::span<const ir::Expr> elements);

  /// Has the call fail if `element` is finite, but would not be in float16.
  void watch_range(const ir::Expr& element);

  /// Makes stores go to another value than the shader's own.
  void store_to(ir::ValueId target) { target_ = target; }
  /// Writes lanes, as vectors where they adjoin.
  void store(const std::vector<Lane>& lanes);
  /// Merges a lane into the element that is there, atomically.
  void combine(const Lane& lane, const ir::Function& function);

  /// Lets the function be called in two halves. It must have the arguments `bool early` and
  /// `inout uvec4 held[]`: the early call only loads, into `held`, and the other does the rest.
  void hold_loads() { holds_ = true; }
  int held() const { return held_; }

  /// A variable that can be assigned to.
  std::string mutable_value(const ir::Expr& initial);
  void line(std::string_view text);
  /// A block, such as "for (...)" or "if (...)". What is computed inside is forgotten at its end.
  void open(std::string_view header);
  void close();

  /// Adds the function to the shader.
  void finish(std::string_view result = {});

 private:
  struct Scope {
    std::unordered_map<std::string, std::string> by_text;
    std::unordered_map<std::uint64_t, std::string> by_hash;
  };

  // `guard` names a bool that must hold for memory to be touched, or is empty.
  std::string emit(const ir::Expr& expr, const std::string& guard);
  std::string emit_new(const ir::Expr& expr, const std::string& guard);
  std::string emit_index(const ir::Index& index, const std::string& guard);
  std::string emit_atom(const ir::AtomPtr& atom, const std::string& guard);
  std::string emit_call(const ir::Function& function, DType dtype,
                        const std::vector<std::string>& args);
  std::string emit_cast(const std::string& x, DType from, DType to);
  std::string emit_guard(const ir::Expr& expr, const std::string& guard);
  std::string emit_reduction(const ir::Expr& reduction, const std::string& guard);
  std::string emit_difference(const ir::Expr& call, const std::vector<std::string>& args);
  std::string settle(const ir::Expr& expr, const std::string& text);
  std::string literal(const ir::Expr& constant);
  std::string let(std::string_view type, const std::string& text);
  std::string both(const std::string& a, const std::string& b);

  // In memory.cpp.
  std::string emit_load(const ir::Expr& load, const std::string& guard);
  std::string fetch(int64_t bytes, const std::string& element, const std::string& guard);
  std::string decode_pair(DType stored, const std::string& low, const std::string& high);
  std::string decode(DType stored, const std::string& word, const ir::Index& item,
                     const std::string& guard);
  std::string encode(DType stored, const std::string& value);
  std::string pack_word(DType stored, std::span<const std::string> values);
  std::string nothing_overflowed();
  void store_run(const ir::Index& address, std::span<const Lane> lanes);
  void store_part(const ir::Index& address, const std::string& value);
  ir::Index address_of(ir::ValueId id, const ir::Coords& coords) const;

  // In textures.cpp.
  std::string load_texel(const ir::Expr& load, const std::string& guard);
  std::string texel_position(const ir::Layout& layout, const ir::Layout::Spot& spot,
                             const std::string& guard);
  void store_texels(const std::vector<Lane>& lanes);

  Shader& shader_;
  ir::ValueId target_ = shader_.id();
  std::string text_;
  std::vector<Scope> scopes_{1};
  std::map<int, std::string> variables_;
  std::vector<std::string> named_;
  /// For what was unpacked from a word: that word, its type, and which of its items it was.
  std::unordered_map<std::string, std::tuple<std::string, DType, int64_t>> unpacked_;
  int next_name_ = 0;
  bool holds_ = false;
  int held_ = 0;
};

}  // namespace pumice::codegen
