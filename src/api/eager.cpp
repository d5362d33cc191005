// What each eager call does. This is the path whose host time counts.
#include "api/eager.h"

#include <algorithm>
#include <bit>

#include "api/gathering.h"
#include "api/strided.h"

namespace pumice::api {
namespace {

void add_quantization(const Quantized& quantized, std::vector<gpu::Slice>& regions,
                      compile::Symbols& symbols) {
  if (quantized.parameters.axis) return regions.push_back(quantized.table);
  const float scale = quantized.parameters.scales[0];
  for (const float number :
       {scale, 1 / scale, static_cast<float>(quantized.parameters.zero_points[0])})
    symbols.push_back(std::bit_cast<std::int32_t>(number));
}

Draw next_draw(Device::Impl& device) {
  return current_draw().value_or(
      Draw{std::bit_cast<std::int32_t>(device.seed),
           std::bit_cast<std::int32_t>(device.draws.fetch_add(1, std::memory_order_relaxed))});
}

}  // namespace

SameDraw::SameDraw(Device::Impl& device) : is_outermost_(!current_draw()) {
  draw_from(next_draw(device));
}

SameDraw::~SameDraw() {
  if (is_outermost_) draw_from(std::nullopt);
}

Operands::Operands() {
  constexpr std::size_t kUsualKey = 256;
  constexpr std::size_t kUsualCount = 16;
  key_.reserve(kUsualKey);
  tensors_.reserve(kUsualCount);
  symbols_.reserve(kUsualCount);
  symbols_.resize(kFirstSymbol);
}

void Operands::note_text(std::string_view text) {
  note(text.size());
  key_ += text;
}

int Operands::index_of(const Tensor& tensor) const {
  const auto found = std::ranges::find(tensors_, &Access::impl(tensor),
                                       [](const Tensor* one) { return &Access::impl(*one); });
  return static_cast<int>(found - tensors_.begin());
}

void Operands::add(const Tensor& tensor) {
  const int index = index_of(tensor);
  note(index);
  if (index < count(tensors_)) return;
  const Tensor::Impl& impl = Access::impl(tensor);
  const std::uint64_t memory = gpu::memory_key(*impl.bound_memory().resource);
  for (const Tensor* other : tensors_)
    may_alias_ |= gpu::memory_key(*Access::impl(*other).memory.resource) == memory;
  if (index > 0 && &gpu_of(impl.device) != &gpu_of(tensors_[0]->device()))
    fail("the tensors are on different devices");
  tensors_.push_back(&tensor);

  const TensorType& type = impl.type;
  const auto byte = [](auto value) { return static_cast<std::uint8_t>(value); };
  const Quantization* quantization = tensor.quantization();
  note(std::array{byte(type.dtype), byte(type.layout.backing), byte(type.layout.packing),
                  byte(type.region.texel), byte(type.sizes.size()), byte(may_alias_),
                  byte(impl.is_plain()), byte(type.region.bytes - reach_of(impl).bytes),
                  byte(quantization == nullptr ? 0 : (quantization->axis ? 2 : 1)),
                  byte(quantization == nullptr ? 0 : quantization->axis.value_or(0))});
  key_.append(reinterpret_cast<const char*>(type.sizes.data()), std::span(type.sizes).size_bytes());
  note(impl.view ? count(impl.view->sizes) : -1);
  if (!impl.view) return;
  note(impl.view->offset);
  for (int axis = 0; axis < count(impl.view->sizes); ++axis)
    note(std::array{impl.view->sizes[axis], impl.view->strides[axis]});
}

Region reach_of(const Tensor::Impl& tensor) {
  Region region = tensor.type.region;
  if (!region.is_image()) region.bytes = std::min(region.bytes, tensor.memory.bytes);
  return region;
}

std::vector<Tensor> run(const Device& device, const Compiled& compiled, Operands& operands,
                        const QuantizedPtr& quantized, Gathering* gathering) {
  Device::Impl& owner = Access::impl(device);
  runtime::Statuses statuses;
  for (const Tensor* tensor : operands.tensors_)
    runtime::inherit(statuses, Access::impl(*tensor).statuses());
  std::vector<Tensor> results;
  if (gathering != nullptr) gathering->order_before(compiled, operands);
  compile::Symbols& symbols = operands.symbols_;
  std::ranges::copy(next_draw(owner), symbols.begin());
  symbols.insert(symbols.end(), compiled.sizes.begin(), compiled.sizes.end());
  std::vector<gpu::Slice> regions;
  regions.reserve(compiled.launcher->regions());
  for (const gpu::ResourcePtr& weights : compiled.weights) regions.push_back({weights});
  for (const Tensor* tensor : operands.tensors_) regions.push_back(Access::impl(*tensor).memory);
  for (const Tensor* tensor : operands.tensors_) {
    const QuantizedPtr& own = Access::impl(*tensor).quantized;
    if (own && !compiled.raw) add_quantization(*own, regions, symbols);
  }
  if (quantized) add_quantization(*quantized, regions, symbols);
  for (const auto& [operand, type, sizes] : compiled.results) {
    results.push_back(type ? make_tensor(device, *type, owner.gpu.memory().pooled(type->region))
                           : *operands.tensors_[operand]);
    if (type) regions.push_back(Access::impl(results.back()).memory);
  }
  if (quantized) {
    quantized->check_fits(results[0].dtype(), results[0].sizes());
    Access::impl(results[0]).quantized = quantized;
  }
  runtime::StatusPtr status;
  if (compiled.launcher->needs_status())
    statuses.push_back(status = std::make_shared<runtime::CallStatus>(owner.gpu, compiled.errors));
  regions.push_back({status ? status->word : nullptr});
  runtime::Job job{compiled.launcher, std::move(regions), std::move(symbols), status};
  if (gathering != nullptr && compiled.tabled) {
    gathering->add(std::move(job));
  } else {
    runtime::enqueue(std::move(job));
    if (status) owner.watcher.watch(status);
  }
  if (statuses.empty()) return results;
  for (const Tensor& result : results) Access::impl(result).overwrite_statuses(statuses);
  for (const int operand : compiled.mutated)
    Access::impl(*operands.tensors_[operand]).overwrite_statuses(statuses);
  return results;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  Operands operands;
  operands.note_text("#copy");
  operands.add(from);
  operands.add(to);
  const Body body = [](ops::Builder&, const std::vector<ops::Tensor>& tensors) {
    tensors.back().assign(tensors.front());
    return std::vector<ops::Tensor>{};
  };
  Device::Impl& device = Access::impl(from.device());
  const auto compiled = device.compiled.get(
      operands.key(), [&] { return compile_call(device, {operands, body, {}, {}, true}); });
  run(from.device(), *compiled, operands);
  Access::impl(to).overwrite_statuses(Access::impl(from).statuses());
}

}  // namespace pumice::api
