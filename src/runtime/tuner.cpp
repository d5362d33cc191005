// The search for the fastest tilings. In each round, several trials of the whole graph run in turn,
// each with another candidate for every matmul. The first has the leaders so far.
#include "runtime/tuner.h"

#include <fmt/ranges.h>
#include <pumice/version.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include "base/disk_cache.h"
#include "base/log.h"
#include "base/parallel.h"

namespace pumice::runtime {
namespace {

using Clock = std::chrono::steady_clock;
using kernels::Problem;
using kernels::Tiling;
using Trials = std::vector<std::unique_ptr<Trial>>;

/// The number of doublings that lead from one to the other.
double distance(const Tiling& a, const Tiling& b) {
  double steps = (a.kernel == b.kernel ? 0 : 1) + (a.buffers == b.buffers ? 0 : 1);
  for (const auto field : {&Tiling::threads, &Tiling::m, &Tiling::n, &Tiling::k, &Tiling::slices,
                           &Tiling::stages, &Tiling::splits})
    steps += std::abs(std::log2(static_cast<double>(a.*field) / b.*field));
  return steps;
}

class Tuner {
 public:
  Tuner(gpu::Gpu& gpu, const Subject& subject) : gpu_(gpu), caps_(gpu.caps()), subject_(subject) {}

  Tilings run() {
    for (const auto& [problem, id] : matmuls_of(subject_)) recall(problem);
    if (untried_.empty()) return leaders_;
    // Drivers on the CPU take seconds to compile a trial.
    const int rounds = caps_.compiles_slowly ? 1 : 4;
    const int challengers = caps_.compiles_slowly ? 2 : 9;
    constexpr std::chrono::seconds kPatience{35};
    const auto start = Clock::now();
    Trials trials;
    for (int round = 0; round < rounds && Clock::now() - start < kPatience; ++round) {
      log_line(fmt::format("tuning {} matmuls on {}: round {} of {}", untried_.size(),
                           gpu_.info().name, round + 1, rounds));
      trials = compile(challengers, round > 0);
      compete(trials);
    }
    for (const auto& [problem, rest] : untried_)
      write_cached(entry_for(problem),
                   std::as_bytes(std::span<const char>(leaders_[problem].describe())));
    return leaders_;
  }

 private:
  std::string entry_for(const Problem& problem) const {
    const DeviceInfo& device = gpu_.info();
    return fingerprint(fmt::format("{} {} {} {} {}", PUMICE_VERSION, device.name, device.driver,
                                   device.features, problem.key())) +
           ".tiling";
  }

  /// An entry counts only if it names a candidate.
  void recall(const Problem& problem) {
    std::vector<Tiling> all = kernels::candidates(problem, caps_);
    const Bytes entry = read_cached(entry_for(problem)).value_or(Bytes{});
    const std::string_view name(reinterpret_cast<const char*>(entry.data.data()),
                                entry.data.size());
    const auto found = name.empty() ? all.end() : std::ranges::find(all, name, &Tiling::describe);
    if (found != all.end()) {
      leaders_[problem] = *found;
      return;
    }
    std::erase(all, leaders_[problem] = kernels::default_tiling(problem, caps_));
    untried_[problem] = std::move(all);
  }

  /// The most promising of the untried, with noise so that the model's blind spots get a turn.
  Tiling draw(const Problem& problem, bool near_leader) {
    std::vector<Tiling>& rest = untried_[problem];
    if (rest.empty()) return leaders_[problem];
    std::normal_distribution<double> noise(0, near_leader ? 0.05 : 0.1);
    std::vector<double> scores;
    for (const Tiling& tiling : rest) {
      scores.push_back(std::log(kernels::estimate(problem, tiling, caps_)) + noise(random_) +
                       (near_leader ? 0.08 * distance(tiling, leaders_[problem]) : 0));
    }
    const auto best = rest.begin() + (std::ranges::min_element(scores) - scores.begin());
    const Tiling tiling = *best;
    rest.erase(best);
    return tiling;
  }

  Trials compile(int challengers, bool near_leaders) {
    std::vector<Tilings> drawn(challengers, leaders_);
    for (Tilings& tilings : drawn)
      for (const auto& [problem, rest] : untried_) tilings[problem] = draw(problem, near_leaders);
    Trials trials(challengers + 1);
    // The others find in this one the shaders that all have in common.
    trials[0] = std::make_unique<Trial>(gpu_, subject_, leaders_);
    parallel_for(challengers, [&](int i) {
      try {
        trials[i + 1] = std::make_unique<Trial>(gpu_, subject_, drawn[i]);
      } catch (const Error& error) {
        log_line(fmt::format("tuning leaves out a trial: {}", error.what()));
      }
    });
    std::erase(trials, nullptr);
    return trials;
  }

  void compete(const Trials& trials) {
    constexpr int kLeastPasses = 3;
    constexpr int kMostPasses = 15;
    constexpr std::chrono::seconds kEnough{1};
    constexpr double kMargin = 0.985;
    std::vector<std::set<Problem>> right;
    for (const auto& trial : trials) right.push_back(trial->check(arena_));
    // Taking turns makes all meet the same clock.
    std::vector<std::map<Problem, std::vector<double>>> samples(trials.size());
    const auto end = Clock::now() + kEnough;
    for (int pass = 0; pass < kLeastPasses || (pass < kMostPasses && Clock::now() < end); ++pass) {
      for (int i = 0; i < count(trials); ++i)
        for (const auto& [problem, took] : trials[i]->time()) samples[i][problem].push_back(took);
    }
    for (const auto& [problem, rest] : untried_) {
      double best = HUGE_VAL;
      for (int i = 0; i < count(trials); ++i) {
        std::vector<double>& times = samples[i][problem];
        std::ranges::sort(times);
        const double median = times.at(times.size() / 2);
        const Tiling& tiling = trials[i]->tilings().at(problem);
        report(problem, tiling, median, right[i].contains(problem));
        // A leader stays where the sample proves nothing either way.
        if (median >= best || (i > 0 && !right[i].contains(problem))) continue;
        best = median * (i == 0 ? kMargin : 1);
        leaders_[problem] = tiling;
      }
    }
  }

  /// bench/fit_tilings.py reads these lines.
  void report(const Problem& problem, const Tiling& tiling, double microseconds, bool right) const {
    if (!debugging(Debug::Timings)) return;
    log_line(fmt::format("trial;{};{};{};{:.2f};{};{}", problem.key(), tiling.describe(),
                         right ? "right" : "unproven", microseconds,
                         kernels::family_of(problem, tiling),
                         kernels::describe_terms(problem, tiling, caps_)));
  }

  gpu::Gpu& gpu_;
  const Capabilities& caps_;
  const Subject& subject_;
  Tilings leaders_;
  std::map<Problem, std::vector<Tiling>> untried_;  ///< has the problems that are being tuned
  std::vector<gpu::ResourcePtr> arena_;
  std::mt19937 random_{std::random_device{}()};
};

}  // namespace

plan::ChooseTiling tune(gpu::Gpu& gpu, const Subject& subject) {
  const Timed timed("tuning");
  return choose_from(Tuner(gpu, subject).run());
}

}  // namespace pumice::runtime
