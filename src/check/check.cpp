#include "check/check.h"

#include <fmt/ranges.h>
#include <pumice/version.h>

#include <algorithm>

#include "base/disk_cache.h"
#include "base/log.h"
#include "base/parallel.h"
#include "check/paths.h"
#include "check/solve.h"
#include "vk/fragments.h"

namespace pumice::check {
namespace {

using Outcome = PathCheck::Outcome;

std::vector<double> solve_with(gpu::Gpu& gpu, const Exercise& exercise, const Capabilities& caps) {
  const compile::Specialized posed = pose(exercise, caps);
  return solve(gpu, exercise, posed, posed.plan());
}

/// A path that gives the known answer needs no twin. Otherwise the twin tells whom to blame.
PathCheck judge(gpu::Gpu& gpu, const Probe& probe) {
  const Exercise& exercise = probe.exercise;
  std::vector<bool> wrong(exercise.answer.size(), true);
  std::string fault;
  try {
    wrong = mistakes(exercise, solve_with(gpu, exercise, probe.caps));
    fault =
        fmt::format("{} of {} elements are wrong", std::ranges::count(wrong, true), wrong.size());
  } catch (const Error& error) {
    if (error.out_of_memory) throw;
    fault = error.what();
  }
  if (std::ranges::count(wrong, true) == 0) return {};
  fault = fmt::format("{}: {}", exercise.name, fault);
  const std::vector<double> twin = solve_with(gpu, exercise, plain(probe.caps));
  const std::vector<bool> shared = mistakes(exercise, twin);
  if (!std::ranges::equal(wrong, shared, std::less_equal{}))
    return {.outcome = Outcome::Failed, .fault = fault};
  // Vulkan lets a device take float16's smallest numbers for zero.
  if (std::ranges::count(mistakes(exercise, twin, ir::kSmallestNormalHalf), true) == 0) return {};
  return {.outcome = Outcome::TwinFailed, .fault = fault};
}

/// All probes run side by side.
std::vector<PathCheck> judge(gpu::Gpu& gpu, std::span<const Path> paths, const Capabilities& caps) {
  std::vector<PathCheck> checks;
  std::vector<std::pair<int, const Probe*>> probes;
  for (const Path& path : paths) {
    for (const Probe& probe : path.probes) probes.emplace_back(count(checks), &probe);
    // Another layout is no fault, and it is found out by a probe of its own.
    if (path.name == kFragments) probes.emplace_back(count(checks), nullptr);
    checks.push_back({.name = path.name, .problems = count(path.probes)});
  }
  // The last take longest to compile.
  std::ranges::reverse(probes);
  std::vector<PathCheck> verdicts(probes.size());
  parallel_for(count(probes), [&](int i) {
    if (probes[i].second != nullptr)
      verdicts[i] = judge(gpu, *probes[i].second);
    else if (!has_expected_fragments(gpu, caps))
      verdicts[i].outcome = Outcome::Unusable;
  });
  for (int i = 0; i < count(probes); ++i) {
    PathCheck& check = checks[probes[i].first];
    if (verdicts[i].outcome < check.outcome) continue;
    check.outcome = verdicts[i].outcome;
    check.fault = verdicts[i].fault;
  }
  return checks;
}

std::span<const std::byte> bytes_of(const std::string& text) {
  return std::as_bytes(std::span(text));
}

/// `list` starts with a line break, and has one after each name.
bool has_line(std::string_view list, std::string_view name) {
  return list.find(fmt::format("\n{}\n", name)) != std::string::npos;
}

/// A driver may crash or hang on a path. So a journal tells that a check has begun. Whoever finds
/// one tries the paths in turn and notes each, and does without those that it finds noted.
std::vector<PathCheck> judge_all(gpu::Gpu& gpu, const Capabilities& caps, bool thorough,
                                 const std::string& journal) {
  const std::vector<Path> paths = paths_of(caps, thorough);
  const std::optional<Bytes> found = read_cached(journal);
  const std::string fatal(found ? found->text() : "\n");
  write_cached(journal, bytes_of(fatal));
  std::vector<PathCheck> checks(paths.size());
  if (!found) checks = judge(gpu, paths, caps);
  Capabilities left = caps;
  for (int i = 0; i < count(paths); ++i) {
    const Path& path = paths[i];
    if (!path.is_on(left)) {
      checks[i] = {path.name, Outcome::Unusable};
    } else if (has_line(fatal, path.name)) {
      checks[i] = {path.name, Outcome::Failed, 0, "an earlier process ended while it was tried"};
    } else if (found) {
      write_cached(journal, bytes_of(fatal + path.name + "\n"));
      checks[i] = judge(gpu, {&path, 1}, caps)[0];
    }
    if (checks[i].outcome >= Outcome::Failed) path.turn_off(left);
  }
  remove_cached(journal);
  return checks;
}

std::string entry_for(const gpu::Gpu& gpu, const Capabilities& caps) {
  return fingerprint(
             fmt::format("{} {} {}", PUMICE_VERSION, gpu.identity(), names_of_paths(caps))) +
         ".checked";
}

/// The entry lists the paths that are off.
std::string remember(const std::string& entry, std::span<const PathCheck> checks) {
  std::string off = "\n";
  for (const PathCheck& check : checks)
    if (check.outcome >= Outcome::Failed) off += check.name + "\n";
  write_cached(entry, bytes_of(off));
  return off;
}

/// Neither an interruption nor a lack of memory is a path's fault.
std::vector<PathCheck> run_check(gpu::Gpu& gpu, const Capabilities& caps, bool thorough) {
  const std::string journal = entry_for(gpu, caps) + "-journal";
  try {
    return judge_all(gpu, caps, thorough, journal);
  } catch (const Error& error) {
    if (error.out_of_memory) remove_cached(journal);
    throw;
  } catch (...) {
    remove_cached(journal);
    throw;
  }
}

void warn(const gpu::Gpu& gpu, std::span<const PathCheck> checks) {
  std::vector<std::string> faults;
  for (const PathCheck& check : checks) {
    if (check.outcome == Outcome::Failed)
      faults.push_back(
          fmt::format("{} failed a check and will not be used ({})", check.name, check.fault));
    if (check.outcome == Outcome::TwinFailed)
      faults.push_back(fmt::format("even plain kernels are wrong ({})", check.fault));
  }
  if (faults.empty()) return;
  log_line(fmt::format("warning: on {}, {}. Please report this, with the output of `pumice check`",
                       gpu.info().name, fmt::join(faults, "; ")));
}

std::string paths_to_turn_off(gpu::Gpu& gpu) {
  const Capabilities& caps = gpu.caps();
  const std::string entry = entry_for(gpu, caps);
  if (const auto known = read_cached(entry)) return std::string(known->text());
  if (names_of_paths(caps).empty() || !executes(gpu)) return "";
  const auto lock = lock_cache(check_interruption);
  if (const auto known = read_cached(entry)) return std::string(known->text());
  const Timed timed("checking the fast paths");
  const std::vector<PathCheck> checks = run_check(gpu, caps, false);
  warn(gpu, checks);
  return remember(entry, checks);
}

}  // namespace

void turn_off_what_fails(gpu::Gpu& gpu) {
  const std::string off = with_context([] { return "checking the device at its first use"; },
                                       [&] { return paths_to_turn_off(gpu); });
  gpu.stream().wait_idle();
  gpu.memory().trim();
  gpu.narrow_to(without(gpu.caps(), [&](std::string_view name) { return has_line(off, name); }));
}

std::vector<PathCheck> check_thoroughly(gpu::Gpu& gpu, const Capabilities& offered) {
  if (!executes(gpu)) fail("{} takes work, but does none of it", gpu.info().name);
  const auto lock = lock_cache(check_interruption);
  std::vector<PathCheck> checks = run_check(gpu, offered, true);
  remember(entry_for(gpu, offered), checks);
  return checks;
}

}  // namespace pumice::check
