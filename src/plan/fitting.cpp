// Only a driver knows how many registers a shader takes. So it is asked, and where the estimate was
// too low, the kernel is generated again with less.
#include <algorithm>

#include "base/log.h"
#include "plan/plan.h"

namespace pumice::plan {
namespace {

constexpr int kMostRefusals = 8;

struct Search {
  int step = 0;
  Step trial;
  codegen::Allowance allowance;
};

/// Both are 0 for a shader that is accepted. Less is better.
std::pair<int, int> faults_of(const Step& step, const ShaderStats& stats,
                              const Capabilities& caps) {
  const bool counts_waves = step.dispatch.wants_waves && stats.waves != 0;
  return {stats.spills, counts_waves ? std::max(caps.least_waves - stats.waves, 0) : 0};
}

/// Moves on to a shader that differs, and returns whether there is one.
bool advance(Search& search, const Regenerate& regenerate) {
  const Step& refused = search.trial;
  codegen::Allowance& allowance = search.allowance;
  if (refused.dispatch.pressure != 0)
    allowance.registers = std::min(allowance.registers, refused.dispatch.pressure);
  while (allowance.refusals++ < kMostRefusals) {
    // The first steps are small, since reuse goes with the registers.
    allowance.registers -= 1 + allowance.registers * std::min(allowance.refusals - 1, 3) / 12;
    std::optional<Step> next = regenerate(search.step, allowance);
    if (!next) return false;
    const ShaderSource& shader = next->dispatch.shader;
    if (shader.glsl == refused.dispatch.shader.glsl &&
        shader.subgroup == refused.dispatch.shader.subgroup)
      continue;
    search.trial = *std::move(next);
    return true;
  }
  return false;
}

}  // namespace

bool suits_driver(const Step& step, const ShaderStats& stats, const Capabilities& caps) {
  return step.dispatch.grid || faults_of(step, stats, caps) == std::pair(0, 0);
}

void fit_to_driver(std::span<Step> steps, const Settings& settings, const Regenerate& regenerate) {
  const Capabilities& caps = settings.caps;
  std::vector<Search> open;
  for (int i = 0; i < count(steps); ++i)
    if (!steps[i].upload && !steps[i].dispatch.grid)
      open.push_back({i, steps[i], {caps.registers}});
  while (!open.empty()) {
    std::vector<const ShaderSource*> sources;
    for (const Search& search : open) sources.push_back(&search.trial.dispatch.shader);
    const std::vector<ShaderStats> answers = settings.ask(sources);
    std::vector<Search> rest;
    for (int i = 0; i < count(open); ++i) {
      Search& search = open[i];
      search.trial.stats = answers[i];
      const auto faults = faults_of(search.trial, answers[i], caps);
      Step& best = steps[search.step];
      if (search.allowance.refusals == 0 || faults < faults_of(best, best.stats, caps))
        best = search.trial;
      if (faults == std::pair(0, 0)) continue;
      if (debugging(Debug::Timings)) {
        log_line(
            fmt::format("turned down: {}: {} registers for an estimate of {}, {} spills, {} waves",
                        label_of(search.trial), answers[i].registers,
                        search.trial.dispatch.pressure, answers[i].spills, answers[i].waves));
      }
      if (advance(search, regenerate)) rest.push_back(std::move(search));
    }
    open = std::move(rest);
  }
}

}  // namespace pumice::plan
