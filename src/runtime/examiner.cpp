#include "runtime/examiner.h"

#include <cstring>
#include <map>

#include "base/disk_cache.h"
#include "base/math.h"

namespace pumice::runtime {

std::vector<ShaderStats> Examiner::operator()(std::span<const ShaderSource* const> sources) {
  std::vector<std::string> names;
  std::map<std::string, ShaderStats> answers;
  std::vector<const ShaderSource*> unknown;
  std::vector<std::string> unknown_names;
  for (const ShaderSource* source : sources) {
    const std::string& name = names.emplace_back(gpu_.pipelines().name_for(*source) + ".stats");
    const auto [answer, added] = answers.try_emplace(name);
    if (!added) continue;
    if (const auto entry = read_cached(name); entry && entry->data.size() == sizeof(ShaderStats)) {
      std::memcpy(&answer->second, entry->data.data(), sizeof(ShaderStats));
      continue;
    }
    unknown.push_back(source);
    unknown_names.push_back(name);
  }
  const auto [pipelines, compiled] = gpu_.pipelines().get(unknown);
  compiled_ += compiled;
  for (int i = 0; i < count(pipelines); ++i) {
    const ShaderStats& stats = answers[unknown_names[i]] =
        stats_of(*kept_.emplace_back(pipelines[i]));
    if (stats.spills > 0 || (stats.waves != 0 && stats.waves < gpu_.caps().least_waves))
      write_cached(unknown_names[i], std::as_bytes(std::span(&stats, 1)));
  }
  std::vector<ShaderStats> all;
  for (const std::string& name : names) all.push_back(answers[name]);
  return all;
}

}  // namespace pumice::runtime
