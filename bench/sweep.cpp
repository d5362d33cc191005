// Times tilings where they are used, inside a model, and prints one CSV line for each. The model
// of src/kernels/estimate.cpp is fitted to such lines by bench/fit_tilings.py.
//
//   pumice_sweep MODEL.pt2 SECONDS [OPTION VALUE]...
//
// Each round gives every product another tiling, drawn with a bias toward those that the present
// model likes, and checks the outputs against those of the default tilings.
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <map>
#include <random>

#include "api/program.h"

namespace {

using namespace pumice;  // NOLINT(*-using-namespace)
using kernels::Problem;
using kernels::Tiling;

class Sweep {
 public:
  Sweep(const char* path, const Options& options)
      : program_(Program::load(path, options)),
        engine_(std::get<runtime::Engine>(Access::impl(program_).runner)),
        caps_(gpu_of(program_.device()).caps()) {
    std::normal_distribution<float> normal;
    for (const TensorInfo& info : program_.inputs()) {
      const Array& input = inputs_.emplace_back(info.dtype, info.sizes);
      std::ranges::fill(input.bytes(), std::byte{0});
      if (info.dtype == DType::Float32)
        std::ranges::generate(input.as<float>(), [&] { return normal(random_); });
    }
    expected_ = program_.run(inputs_);
  }

  void round() {
    std::map<Problem, Tiling> chosen;
    engine_.retile([&](const Problem& problem, const Capabilities&) {
      if (!chosen.contains(problem)) chosen[problem] = draw(problem);
      return chosen[problem];
    });
    const double error = departure(program_.run(inputs_));
    const std::vector<DispatchTime> times = program_.profile(inputs_, 7);
    const plan::Plan plan = engine_.latest_plan();
    std::map<Problem, std::pair<double, int>> totals;
    for (int i = 0; i < count(times); ++i) {
      if (!plan.steps[i].problem) continue;
      auto& [microseconds, uses] = totals[*plan.steps[i].problem];
      microseconds += times[i].microseconds;
      uses += times[i].flops > 0 ? 1 : 0;
    }
    for (const auto& [p, total] : totals) {
      const Tiling& t = chosen.at(p);
      fmt::print("{},{},{},{},{:d},{:d},{:d},{:d},{:d},", p.batch, p.m, p.n, p.k, p.half, p.plain_a,
                 p.plain_b, p.vector_a, p.vector_b);
      fmt::print("{},{:d},{:d},", p.coded_bits, p.prologue, p.paired);
      fmt::print("{},{},{},{},{},{},{},{},{},{},", kernels::family_of(t), t.threads, t.m, t.n, t.k,
                 t.part_m, t.part_n, t.slices, t.stages, t.splits);
      fmt::print("{},{:.2f},{:.1e},{:.5g}\n", total.second, total.first / total.second, error,
                 fmt::join(kernels::cost_terms(p, t, caps_), ","));
    }
  }

 private:
  /// The best untried candidate, after noise has been added to the estimates.
  Tiling draw(const Problem& problem) {
    auto [entry, added] = untried_.try_emplace(problem);
    std::vector<Tiling>& left = entry->second;
    if (left.empty()) left = kernels::candidates(problem, caps_);
    std::normal_distribution<double> noise(0, added ? 1e-9 : 0.2);
    std::vector<double> scores;
    for (const Tiling& tiling : left)
      scores.push_back(std::log(kernels::estimate(problem, tiling, caps_)) + noise(random_));
    const auto best = left.begin() + (std::ranges::min_element(scores) - scores.begin());
    const Tiling tiling = *best;
    left.erase(best);
    return tiling;
  }

  /// The largest difference in the first output, over its largest element.
  double departure(const std::vector<Array>& outputs) const {
    if (outputs.at(0).dtype() != DType::Float32) return 0;
    double difference = 0;
    double largest = 0;
    const auto actual = outputs[0].as<float>();
    for (std::size_t i = 0; const float value : expected_[0].as<float>()) {
      const double apart = std::abs(actual[i++] - value);
      difference = std::isnan(apart) ? HUGE_VAL : std::max(difference, apart);
      largest = std::max<double>(largest, std::abs(value));
    }
    return difference / largest;
  }

  Program program_;
  runtime::Engine& engine_;
  Capabilities caps_;
  std::mt19937 random_{std::random_device{}()};
  std::vector<Array> inputs_;
  std::vector<Array> expected_;
  std::map<Problem, std::vector<Tiling>> untried_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3 || argc % 2 == 0) {
    std::cerr << "usage: pumice_sweep MODEL.pt2 SECONDS [OPTION VALUE]...\n";
    return 2;
  }
  try {
    Options options;
    for (int i = 3; i < argc; i += 2) options.set(argv[i], argv[i + 1]);
    Sweep sweep(argv[1], options);
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(std::stoi(argv[2]));
    while (std::chrono::steady_clock::now() < end) sweep.round();
  } catch (const std::exception& error) {
    std::cerr << "pumice_sweep: " << error.what() << '\n';
    return 1;
  }
}
