#include "builder/draws.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/seed.h"

namespace pumice::ops {
namespace {

/// The seed and the number of calls, which all of a program's random operators share.
Tensor generator_state(Builder& builder) {
  if (const auto& given = builder.generator) {
    return builder.map({2}, DType::Int32, [&](const Coords& at) {
      return where(ir::less(at[0], 1), from_index((*given)[0]), from_index((*given)[1]));
    });
  }
  ir::Graph& graph = builder.graph();
  const auto found = std::ranges::find(graph.values, ir::Role::RandomState, &ir::Value::role);
  if (found != graph.values.end())
    return {builder, static_cast<ir::ValueId>(found - graph.values.begin())};
  const auto words = std::make_shared<std::array<std::uint32_t, 2>>(std::array{fresh_seed(), 0U});
  Tensor state =
      clone(builder.add({.primitive = ir::Stored{{words, std::as_bytes(std::span(*words))}},
                         .dtype = DType::Int32,
                         .sizes = {2}}));
  graph[state.storage_value()].make_state("generator", ir::Role::RandomState);
  const Tensor next = builder.map(
      {2}, DType::Int32, [&](const Coords& at) { return state.at(at) + from_index(at[0]); });
  ir::Value& update = graph[next.storage_value()];
  update.overwrites = state.storage_value();
  update.pinned = true;
  update.origin = "the count of calls, for random numbers";
  graph.updates.push_back(next.storage_value());
  return state;
}

/// The bits of a type's significand, within which every integer is exact.
int precision_of(DType dtype) {
  if (is_float8(dtype)) unsupported("there are no random numbers in {}", dtype);
  if (dtype == DType::Float16) return 11;
  if (dtype == DType::BFloat16) return 8;
  return dtype == DType::Float64 ? 53 : 24;
}

}  // namespace

Exprs Draws::stream() const {
  // The graph's variables are numbered uniquely, so one can serve as the name of a stream.
  const int64_t name = state_.builder().graph().next_var++;
  return {position_, state_.at({1}),
          state_.at({0}) + ir::integer_constant(name * 0x632be5ab, DType::Int32)};
}

Expr Draws::bits(int count) const {
  if (count < 32) return call(fn::philox, stream()) & (std::ldexp(1.0, count) - 1);
  const Expr high = cast(bits(count - 32), DType::Int64);
  return high * 0x1p32 + (cast(call(fn::philox, stream()), DType::Int64) & (0x1p32 - 1));
}

Expr Draws::uniform(DType dtype) const {
  const int precision = precision_of(dtype);
  return cast(bits(precision), compute_type(dtype)) * std::ldexp(1.0, -precision);
}

Expr Draws::exponential() const {
  return -call(libm::log, {(cast(bits(23), DType::Float32) + 0.5) * 0x1p-23});
}

Expr Draws::normal() const {
  // Box and Muller's method.
  const Expr radius = call(fn::sqrt, {2 * exponential()});
  return radius * call(libm::cos, {uniform() * (2 * std::numbers::pi)});
}

Expr Draws::by_rejection(const ir::Function& sampler, const Exprs& parameters) const {
  // The arguments of a function have one type, so floats go by their bits.
  Exprs words = stream();
  for (const Expr& one : parameters)
    words.push_back(call(fn::to_bits, {cast(one, DType::Float32)}));
  return call(fn::from_bits, {call(sampler, words)});
}

Tensor sampled(Builder& builder, const Shape& sizes, DType dtype, const Sampler& sampler) {
  const Tensor state = generator_state(builder);
  return builder.map(sizes, dtype,
                     [&](const Coords& at) { return sampler(Draws(state, at, sizes), at); });
}

}  // namespace pumice::ops
