// Times tilings where they are used, inside a model, and prints one CSV line for each. The model
// of src/kernels/estimate.cpp is fitted to such lines by bench/fit_tilings.py.
//
//   pumice_sweep MODEL.pt2 SECONDS [OPTION VALUE]...
//
// With the option `tokens`, the model is the folder of a language model, in steps of that many.
// Each round gives every product another tiling, drawn with a bias toward those that the present
// model likes, and checks the outputs against those of the default tilings.
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <map>
#include <random>

#include "api/language_model.h"
#include "api/program.h"

namespace {

using namespace pumice;  // NOLINT(*-using-namespace)
using kernels::Problem;
using kernels::Tiling;

/// What is swept.
struct Subject {
  runtime::Engine& engine;
  Capabilities caps;
  std::function<Array()> run;
  std::function<std::vector<DispatchTime>()> profile;
};

Subject load_program(const char* path, const Options& options) {
  const Program program = Program::load(path, options);
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  std::vector<Array> inputs;
  for (const TensorInfo& info : program.inputs()) {
    const Array& input = inputs.emplace_back(info.dtype, info.sizes);
    std::ranges::fill(input.bytes(), std::byte{0});
    if (info.dtype == DType::Float32)
      std::ranges::generate(input.as<float>(), [&] { return normal(random); });
  }
  return {std::get<runtime::Engine>(Access::impl(program).runner), gpu_of(program.device()).caps(),
          [=] { return program.run(inputs).at(0); }, [=] { return program.profile(inputs, 7); }};
}

Subject load_language_model(const char* folder, const Options& options, int tokens) {
  const LanguageModel model = LanguageModel::load(folder, options);
  const auto run = [=] {
    model.reset();
    return model.logits(TokenIds(tokens, 1));
  };
  return {Access::impl(model).decoder.engine(), gpu_of(model.device()).caps(), run,
          [=] { return model.profile(tokens == 1 ? model.max_length() / 8 : 0, tokens); }};
}

class Sweep {
 public:
  explicit Sweep(Subject subject) : subject_(std::move(subject)), expected_(subject_.run()) {}

  void round() {
    std::map<Problem, Tiling> chosen;
    subject_.engine.retile([&](const Problem& problem, const Capabilities&) {
      if (!chosen.contains(problem)) chosen[problem] = draw(problem);
      return chosen[problem];
    });
    const double error = departure(subject_.run());
    const std::vector<DispatchTime> times = subject_.profile();
    const plan::Plan plan = subject_.engine.latest_plan();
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
      fmt::print("{},{:d},{:d},{:d},{:d},", p.coded_bits, p.prologue, p.paired, p.across_a,
                 p.across_b);
      fmt::print("{},{},{},{},{},{},{},{},{},{},", kernels::family_of(t), t.threads, t.m, t.n, t.k,
                 t.part_m, t.part_n, t.slices, t.stages, t.splits);
      fmt::print("{},{:.2f},{:.1e},{:.5g}\n", total.second, total.first / total.second, error,
                 fmt::join(kernels::cost_terms(p, t, subject_.caps), ","));
    }
  }

 private:
  /// The best untried candidate, after noise has been added to the estimates.
  Tiling draw(const Problem& problem) {
    auto [entry, added] = untried_.try_emplace(problem);
    std::vector<Tiling>& left = entry->second;
    if (left.empty()) left = kernels::candidates(problem, subject_.caps);
    std::normal_distribution<double> noise(0, added ? 1e-9 : 0.2);
    std::vector<double> scores;
    for (const Tiling& tiling : left)
      scores.push_back(std::log(kernels::estimate(problem, tiling, subject_.caps)) +
                       noise(random_));
    const auto best = left.begin() + (std::ranges::min_element(scores) - scores.begin());
    const Tiling tiling = *best;
    left.erase(best);
    return tiling;
  }

  /// The largest difference, over the largest element.
  double departure(const Array& output) const {
    if (output.dtype() != DType::Float32) return 0;
    double difference = 0;
    double largest = 0;
    const auto actual = output.as<float>();
    for (std::size_t i = 0; const float value : expected_.as<float>()) {
      const double apart = std::abs(actual[i++] - value);
      difference = std::isnan(apart) ? HUGE_VAL : std::max(difference, apart);
      largest = std::max<double>(largest, std::abs(value));
    }
    return difference / largest;
  }

  Subject subject_;
  Array expected_;
  std::mt19937 random_{std::random_device{}()};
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
    int tokens = 0;
    for (int i = 3; i < argc; i += 2) {
      if (std::string_view(argv[i]) == "tokens") {
        tokens = std::stoi(argv[i + 1]);
      } else {
        options.set(argv[i], argv[i + 1]);
      }
    }
    Sweep sweep(tokens > 0 ? load_language_model(argv[1], options, tokens)
                           : load_program(argv[1], options));
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(std::stoi(argv[2]));
    while (std::chrono::steady_clock::now() < end) sweep.round();
  } catch (const std::exception& error) {
    std::cerr << "pumice_sweep: " << error.what() << '\n';
    return 1;
  }
}
