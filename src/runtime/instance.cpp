#include "runtime/instance.h"

#include "base/seed.h"
#include "runtime/executable.h"
#include "runtime/transfer.h"
#include "vk/fork.h"

namespace pumice::runtime {

Instance::Instance(gpu::Gpu& gpu, WeightStore& store, compile::Module module)
    : gpu_(gpu),
      setup_(store.load(module.setup)),
      module_(std::make_shared<const compile::Module>(std::move(module))) {}

Instance::Instance(const Instance& other, const std::unique_lock<std::mutex>& /*turn*/)
    : gpu_(other.gpu_), setup_{other.setup_.memory}, module_(other.module_) {
  for (const int id : module_->setup.state_regions) {
    const Region& region = module_->setup.regions[id];
    setup_.memory[id] = allocate(gpu_, region);
    gpu_.stream().copy({other.setup_.memory[id], 0, region.bytes},
                       {setup_.memory[id], 0, region.bytes});
  }
  if (const auto& place = module_->setup.random_state) {
    const std::array words{fresh_seed(), 0U};
    upload(gpu_, std::as_bytes(std::span(words)),
           {setup_.memory[place->region], place->offset, place->bytes});
  }
}

gpu::Slice Instance::state(const std::string& name) const {
  const Place& place = module_->setup.states.at(name).place;
  const gpu::ResourcePtr& buffer = setup_.memory[place.region];
  return {buffer, place.offset, std::min(place.bytes, gpu::size_of(*buffer))};
}

void Instance::grow(const std::string& name, std::int64_t bytes) {
  const auto lock = take_turn();
  const Place& place = module_->setup.states.at(name).place;
  const gpu::Slice old = state(name);
  bytes = std::min(round_up(bytes, 16), place.bytes);
  if (bytes <= old.bytes) return;
  const gpu::ResourcePtr grown = allocate(gpu_, Region{bytes});
  zero(gpu_, {grown, old.bytes, bytes - old.bytes});
  gpu_.stream().copy(old, {grown, 0, old.bytes});
  setup_.memory[place.region] = grown;
}

std::unique_lock<std::mutex> Instance::take_turn() const {
  gpu::refuse_bad_fork();
  return std::unique_lock(mutex_);
}

std::shared_ptr<Instance> load_model(gpu::Gpu& gpu, WeightStore& store, ir::Lowered model,
                                     const compile::Settings& settings) {
  std::vector<ir::Lowered> models;
  models.push_back(std::move(model));
  return std::make_shared<Instance>(gpu, store,
                                    compile::compile_models(std::move(models), settings));
}

}  // namespace pumice::runtime
