#include "check/exercise.h"

#include <cmath>
#include <numeric>
#include <random>

#include "base/dtype.h"
#include "builder/common.h"
#include "ir/quantization.h"
#include "ops/registry.h"

namespace pumice::check {
namespace {

using ir::Coords;
using ir::Expr;
using ir::Index;
using ops::Tensor;
using Tensors = std::vector<Tensor>;

/// Whole numbers from -128 to 127, which for floats are divided by 128. Every dtype holds them.
Numbers draw(std::mt19937& random, DType dtype, std::vector<int64_t> sizes) {
  Numbers numbers{dtype, std::move(sizes)};
  numbers.values.resize(dense_bytes(DType::Int8, numbers.sizes));
  for (double& value : numbers.values)
    value = (static_cast<double>(random() % 256) - 128) / (is_float(dtype) ? 128 : 1);
  return numbers;
}

using Element = std::function<double(int64_t line, int64_t k)>;

std::vector<double> multiply(int64_t m, int64_t n, int64_t k, const Element& a, const Element& b) {
  std::vector<double> sums(m * n);
  for (int64_t i = 0; i < m * n; ++i)
    for (int64_t j = 0; j < k; ++j) sums[i] += a(i / n, j) * b(i % n, j);
  return sums;
}

Element elements_of(const Numbers& matrix, bool across = false) {
  return [&matrix, across](int64_t line, int64_t k) {
    return matrix.values[across ? k * matrix.sizes.back() + line : line * matrix.sizes.back() + k];
  };
}

/// Into float32, so that no rounding of the result hides a fault.
Tensor product(ops::Builder& builder, int64_t m, int64_t n, int64_t k,
               const ops::Builder::Operands& operands) {
  return builder.matmul({m, n}, DType::Float32, {k}, [&](const Coords& at, const Coords& along) {
    const auto [a, b] = operands(at, along);
    return std::pair(cast(a, DType::Float32), cast(b, DType::Float32));
  });
}

}  // namespace

Exercise matmul(int seed, DType dtype, int64_t m, int64_t n, int64_t k, bool across) {
  std::mt19937 random(seed);
  const auto operand = [&](int64_t lines) {
    return draw(random, dtype, across ? std::vector{k, lines} : std::vector{lines, k});
  };
  Exercise exercise{
      fmt::format("matmul {}x{}x{} in {}{}", m, n, k, dtype, across ? ", transposed" : ""),
      {operand(m), operand(n)}};
  // Some units for float16 take numbers below its normal ones for zero.
  for (int64_t i = 0; dtype == DType::Float16 && i < k; ++i) {
    exercise.inputs[0].values[across ? i * m : i] /= 1 << 15;
    exercise.inputs[1].values[across ? i * n : i] *= 1 << 6;
  }
  exercise.build = [=](const Tensors& x) {
    return product(x[0].builder(), m, n, k, [&](const Coords& at, const Coords& along) {
      const auto of = [&](int side) {
        return x[side].at(across ? Coords{along[0], at[side]} : Coords{at[side], along[0]});
      };
      return std::pair(of(0), of(1));
    });
  };
  exercise.answer = multiply(m, n, k, elements_of(exercise.inputs[0], across),
                             elements_of(exercise.inputs[1], across));
  exercise.tolerance = 1e-5 * static_cast<double>(k);
  return exercise;
}

Exercise int4_matmul(int seed, int64_t m, int64_t n, int64_t k) {
  std::mt19937 random(seed);
  const ir::QuantizedMatrix matrix{&ir::quant_format("symmetric4"), n, k, false, 32};
  Exercise exercise{fmt::format("matmul {}x{}x{} in 4 bits", m, n, k),
                    {draw(random, DType::Float16, {m, k}), draw(random, DType::Int32, {n, k / 8}),
                     draw(random, DType::Float32, {n, k / 32})}};
  for (double& word : exercise.inputs[1].values) word = static_cast<std::int32_t>(random());
  for (double& scale : exercise.inputs[2].values) scale = (std::abs(scale) + 1) / 16;
  exercise.build = [=](const Tensors& x) {
    return product(x[0].builder(), m, n, k, [&](const Coords& at, const Coords& along) {
      return std::pair(
          x[0].at({at[0], along[0]}),
          matrix.decode({x[1].storage_value(), x[2].storage_value()}, {at[1], along[0]}));
    });
  };
  exercise.answer = multiply(m, n, k, elements_of(exercise.inputs[0]), [&](int64_t row, int64_t i) {
    const auto word = static_cast<int64_t>(elements_of(exercise.inputs[1])(row, i / 8));
    const int64_t value = word >> ir::shift_of(static_cast<int>(i % 8), 4) & 15;
    return static_cast<double>(value - 8) * elements_of(exercise.inputs[2])(row, i / 32);
  });
  exercise.tolerance = 4e-3 * std::sqrt(k);
  return exercise;
}

Exercise attention(int seed, DType dtype, int64_t rows, int64_t keys, int64_t head, bool causal) {
  std::mt19937 random(seed);
  Exercise exercise{
      fmt::format("attention {}x{}x{} in {}{}", rows, keys, head, dtype, causal ? ", causal" : "")};
  for (const int64_t lines : {rows, keys, keys})
    exercise.inputs.push_back(draw(random, dtype, {1, 1, lines, head}));
  // A few keys then have most of the weight.
  for (double& query : exercise.inputs[0].values) query *= 8;
  exercise.build = [=](const Tensors& x) {
    const Tensor y = ops::apply_builtin("aten.scaled_dot_product_attention.default",
                                        {x[0], x[1], x[2], {}, 0.0, causal});
    return x[0].builder().map(y.sizes(), DType::Float32,
                              [&](const Coords& at) { return y.at(at); });
  };
  std::vector<double> weights =
      multiply(rows, keys, head, elements_of(exercise.inputs[0]), elements_of(exercise.inputs[1]));
  std::vector<double> totals(rows);
  for (int64_t i = 0; i < rows * keys; ++i) {
    weights[i] = causal && i % keys > i / keys ? 0 : std::exp(weights[i] / std::sqrt(head));
    totals[i / keys] += weights[i];
  }
  exercise.answer = multiply(
      rows, head, keys,
      [&](int64_t row, int64_t key) { return weights[row * keys + key] / totals[row]; },
      elements_of(exercise.inputs[2], true));
  exercise.tolerance = dtype == DType::Float32 ? 1e-4 : (dtype == DType::Float16 ? 3e-3 : 2e-2);
  return exercise;
}

Exercise row_sums(int seed, int64_t rows, int64_t columns) {
  std::mt19937 random(seed);
  Exercise exercise{fmt::format("sums of {} rows of {}", rows, columns),
                    {draw(random, DType::Float32, {rows, columns})}};
  exercise.build = [](const Tensors& x) {
    return ops::apply_builtin("aten.sum.dim_IntList", {x[0], ops::List{Index(1)}});
  };
  exercise.answer = multiply(rows, 1, columns, elements_of(exercise.inputs[0]),
                             [](int64_t, int64_t) { return 1.0; });
  return exercise;
}

Exercise rounding(int seed) {
  std::mt19937 random(seed);
  Numbers x{.values = {65504, 65519, 65520, -1e9, HUGE_VAL, -HUGE_VAL, NAN, 0}};
  // Quarters of float16's last place, at each of its exponents.
  for (int i = 0; i < 248; ++i) {
    const auto quarters = static_cast<double>(4096 + random() % 4096);
    x.values.push_back(std::ldexp(i % 2 == 0 ? quarters : -quarters, i % 38 - 35));
  }
  x.sizes = {count(x.values)};
  return {"rounding to float16",
          {x},
          [](const Tensors& in) {
            return in[0].builder().map(in[0].sizes(), DType::Float16,
                                       [&](const Coords& at) { return in[0].at(at); });
          },
          Numbers::read(DType::Float16, Numbers{DType::Float16, {}, x.values}.bytes())};
}

Exercise narrow_store(int seed) {
  std::mt19937 random(seed);
  const Numbers x = draw(random, DType::Float32, {77});
  return {"stores of 16 bits",
          {x},
          [](const Tensors& in) {
            return in[0].builder().map(in[0].sizes(), DType::Float16,
                                       [&](const Coords& at) { return in[0].at(at); });
          },
          x.values};
}

Exercise int64_arithmetic(int seed) {
  std::mt19937 random(seed);
  Exercise exercise{"int64 arithmetic",
                    {draw(random, DType::Int64, {64}), draw(random, DType::Int64, {64})}};
  for (int i = 0; i < 64; ++i) {
    double& a = exercise.inputs[0].values[i];
    const double b = exercise.inputs[1].values[i];
    a *= 0x1p31 + 1;
    exercise.answer.push_back(a < b ? a * b : a - b);
  }
  exercise.build = [](const Tensors& x) {
    return x[0].builder().map(x[0].sizes(), DType::Int64, [&](const Coords& at) {
      const Expr a = x[0].at(at);
      const Expr b = x[1].at(at);
      return where(a < b, a * b, a - b);
    });
  };
  return exercise;
}

Exercise index_add(int seed) {
  constexpr int kBins = 4;
  std::mt19937 random(seed);
  Exercise exercise{"atomic sums",
                    {draw(random, DType::Float32, {kBins}), draw(random, DType::Float32, {512})}};
  exercise.answer = exercise.inputs[0].values;
  for (int i = 0; const double value : exercise.inputs[1].values)
    exercise.answer[i++ % kBins] += value;
  exercise.build = [](const Tensors& x) {
    return x[0].builder().scatter(
        x[0], x[1].sizes(),
        [&](const Coords& at) { return ops::Write{{at[0] % kBins}, x[1].at(at)}; }, &ir::fn::add);
  };
  return exercise;
}

}  // namespace pumice::check
