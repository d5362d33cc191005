#include "vk/pipelines.h"

#include <fmt/ranges.h>

#include <cstring>
#include <unordered_map>

#include "base/disk_cache.h"
#include "base/log.h"
#include "base/math.h"
#include "base/parallel.h"
#include "vk/glsl.h"
#include "vk/objects.h"
#include "vk/statistics.h"
#include "vk/user_shader.h"

namespace pumice::gpu {

namespace {

std::string key_of(const ShaderSource& source) {
  return fingerprint(fmt::format("{} {} {} {}", source.specialization, source.subgroup,
                                 source.full_subgroups, source.glsl));
}

}  // namespace

const ShaderStats& stats_of(const Pipeline& pipeline) { return pipeline.stats; }

struct Pipelines::State {
  using Clock = std::chrono::steady_clock;

  Core& core;
  std::string cache_name;
  vk::raii::PipelineCache cache{nullptr};
  std::mutex saving = {};
  std::size_t saved_bytes = 0;
  std::size_t most_bytes = std::min<std::int64_t>(128 << 20, cache_limit() / 4);
  /// The driver's cache never forgets, so once it is full nothing more goes into it.
  std::atomic<bool> full = false;
  std::atomic<std::int64_t> made = 0;
  Clock::time_point next_save = {};
  std::atomic<bool> unsaved = false;
  std::mutex mutex = {};
  std::unordered_map<std::string, std::weak_ptr<const Pipeline>> known = {};
  /// Threads that want one shader take turns, so that it is compiled once.
  std::unordered_map<std::string, std::weak_ptr<std::mutex>> turns = {};

  PipelinePtr find_or_make(const std::string& key, const ShaderSource& source, bool trial,
                           std::atomic<int>& compiled) {
    std::unique_lock lock(mutex);
    std::shared_ptr<std::mutex> turn = turns[key].lock();
    if (!turn) turns[key] = turn = std::make_shared<std::mutex>();
    lock.unlock();
    const std::scoped_lock own(*turn);
    lock.lock();
    if (PipelinePtr pipeline = known[key].lock()) return pipeline;
    lock.unlock();
    if (debugging(Debug::Glsl)) log_line(source.glsl);
    const std::string about = "compiling " + source.name;
    const Timed each(about);
    const std::vector<std::uint32_t> spirv = spirv_of(source, trial, compiled);
    PipelinePtr pipeline = vulkan_call("create the pipeline " + source.name,
                                       [&] { return create(source, spirv, trial || full); });
    ++made;
    lock.lock();
    known[key] = pipeline;
    return pipeline;
  }

  std::vector<std::uint32_t> spirv_of(const ShaderSource& source, bool trial,
                                      std::atomic<int>& compiled) const {
    if (!source.spirv.empty()) return source.spirv;
    const Survey& survey = core.survey;
    // SPIR-V 1.6 would free the driver to choose another size of subgroup.
    const bool modern = survey.caps.spirv_1_6 &&
                        (!source.full_subgroups || survey.pins_subgroups || !survey.subgroups_vary);
    const std::string name =
        fingerprint(fmt::format("{} {} {}", compiler_version(), modern, source.glsl)) + ".spv";
    if (const auto cached = read_cached(name)) {
      std::vector<std::uint32_t> words(cached->data.size() / 4);
      std::memcpy(words.data(), cached->data.data(), words.size() * 4);
      return words;
    }
    ++compiled;
    auto words = with_context([&] { return "the kernel " + source.name; },
                              [&] { return compile_glsl(source, modern); });
    if (!trial) write_cached(name, std::as_bytes(std::span(words)));
    return words;
  }

  PipelinePtr create(const ShaderSource& source, std::span<const std::uint32_t> spirv,
                     bool uncached) const {
    constexpr auto kCompute = vk::ShaderStageFlagBits::eCompute;
    if (source.user_workgroup) {
      with_context([&] { return "the kernel " + source.name; },
                   [&] { check_user_shader(core, source, spirv); });
    }
    auto pipeline = std::make_shared<Pipeline>();
    pipeline->descriptors = source.descriptors;
    std::vector<vk::DescriptorSetLayoutBinding> bindings;
    for (const Descriptor descriptor : source.descriptors) {
      bindings.push_back(
          {static_cast<std::uint32_t>(bindings.size()), descriptor_type(descriptor), 1, kCompute});
      if (descriptor != Descriptor::ImageWithSampler) continue;
      constexpr auto kEdge = vk::SamplerAddressMode::eClampToEdge;
      if (!*pipeline->sampler) {
        pipeline->sampler = core.device.createSampler(
            {.addressModeU = kEdge, .addressModeV = kEdge, .addressModeW = kEdge});
      }
      bindings.back().pImmutableSamplers = &*pipeline->sampler;
    }
    pipeline->set_layout = core.device.createDescriptorSetLayout(
        {.bindingCount = static_cast<std::uint32_t>(bindings.size()),
         .pBindings = bindings.data()});
    const vk::PushConstantRange push{kCompute, 0, kPushWords * 4};
    pipeline->layout = core.device.createPipelineLayout({.setLayoutCount = 1,
                                                         .pSetLayouts = &*pipeline->set_layout,
                                                         .pushConstantRangeCount = 1,
                                                         .pPushConstantRanges = &push});

    std::vector<vk::SpecializationMapEntry> entries;
    for (std::uint32_t id = 0; id < source.specialization.size(); ++id)
      entries.push_back({id, id * 4, 4});
    const vk::SpecializationInfo specialization{static_cast<std::uint32_t>(entries.size()),
                                                entries.data(), entries.size() * 4,
                                                source.specialization.data()};
    const auto module =
        core.device.createShaderModule({.codeSize = spirv.size_bytes(), .pCode = spirv.data()});
    vk::PipelineShaderStageCreateInfo stage{.stage = kCompute,
                                            .module = module,
                                            .pName = "main",
                                            .pSpecializationInfo = &specialization};
    const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
        .requiredSubgroupSize = static_cast<std::uint32_t>(source.subgroup)};
    if (source.subgroup != 0 && core.survey.pins_subgroups) stage.pNext = &subgroup;
    if (source.full_subgroups && core.survey.fills_subgroups)
      stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroups;
    vk::PipelineCreateFlags flags;
    if (core.survey.tells_statistics) flags |= vk::PipelineCreateFlagBits::eCaptureStatisticsKHR;
    pipeline->handle = core.device.createComputePipeline(
        uncached ? nullptr : &cache, {.flags = flags, .stage = stage, .layout = pipeline->layout});
    if (core.survey.tells_statistics) pipeline->stats = statistics_of(core, pipeline->handle);
    core.label(*pipeline->handle, source.name);
    return pipeline;
  }

  /// Shaders that come one by one would spend their time here, so saving gets a tenth at most.
  void save(bool now) {
    std::unique_lock lock(saving, std::defer_lock);
    if (now) lock.lock();
    if (!now && !lock.try_lock()) return;
    const auto start = Clock::now();
    if ((!now && start < next_save) || !unsaved.exchange(false)) return;
    std::vector<std::uint8_t> data =
        vulkan_call("read the pipeline cache", [&] { return cache.getData(); });
    if (data.size() > saved_bytes) {
      saved_bytes = data.size();
      full = data.size() > most_bytes;
      if (full) data.clear();  // The next process starts afresh.
      write_cached(cache_name, std::as_bytes(std::span(data)));
    }
    next_save = start + 10 * (Clock::now() - start);
  }
};

Pipelines::Pipelines(Core& core) {
  // A driver may crash on another's cache, so each has a file of its own.
  state_ = std::make_unique<State>(core, fingerprint(core.survey.identity()) + ".pipelines");
  const Bytes saved = read_cached(state_->cache_name).value_or(Bytes{});
  state_->saved_bytes = saved.data.size();
  state_->cache = vulkan_call("create the pipeline cache", [&] {
    return core.device.createPipelineCache(
        {.initialDataSize = saved.data.size(), .pInitialData = saved.data.data()});
  });
}

Pipeline::~Pipeline() {
  if (!is_in_bad_fork()) return;
  handle.release();
  layout.release();
  set_layout.release();
  sampler.release();
}

Pipelines::~Pipelines() {
  if (is_in_bad_fork()) state_->cache.release();
}

void Pipelines::save() { state_->save(true); }

bool Pipelines::has(std::span<const ShaderSource* const> sources) const {
  return std::ranges::all_of(sources, [&](const ShaderSource* source) {
    const std::string key = key_of(*source);
    const std::scoped_lock lock(state_->mutex);
    const auto found = state_->known.find(key);
    return found != state_->known.end() && !found->second.expired();
  });
}

std::pair<std::int64_t, std::int64_t> Pipelines::counts() const {
  const std::scoped_lock lock(state_->mutex);
  return {state_->made, std::ranges::count_if(state_->known, [](const auto& entry) {
            return !entry.second.expired();
          })};
}

bool Pipelines::tells_statistics() const { return state_->core.survey.tells_statistics; }

std::string Pipelines::name_for(const ShaderSource& source) const {
  return fingerprint(state_->cache_name + compiler_version() + key_of(source));
}

Pipelines::Result Pipelines::get(std::span<const ShaderSource* const> sources, bool trial) {
  refuse_bad_fork();
  const Timed timed("compiling shaders");
  std::vector<std::string> keys;
  std::unordered_map<std::string, PipelinePtr> found;
  std::vector<int> missing;
  for (const ShaderSource* source : sources) {
    keys.push_back(key_of(*source));
    const std::scoped_lock lock(state_->mutex);
    const auto [entry, added] = found.try_emplace(keys.back(), state_->known[keys.back()].lock());
    if (added && !entry->second) missing.push_back(count(keys) - 1);
  }

  std::atomic<int> compiled = 0;
  parallel_for(count(missing), [&](int i) {
    const std::string& key = keys[missing[i]];
    found.at(key) = state_->find_or_make(key, *sources[missing[i]], trial, compiled);
  });
  if (!missing.empty() && !trial) state_->unsaved = true;
  state_->save(false);

  Result result{.compiled = compiled};
  const std::scoped_lock lock(state_->mutex);
  const auto is_gone = [](const auto& entry) { return entry.second.expired(); };
  std::erase_if(state_->known, is_gone);
  std::erase_if(state_->turns, is_gone);
  for (const std::string& key : keys) result.pipelines.push_back(found.at(key));
  return result;
}

}  // namespace pumice::gpu
