#include "codegen/shader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace pumice::codegen {
namespace {

using ir::Index;
using ir::ValueId;

Place hull(const Place& a, const Place& b) {
  const int64_t offset = std::min(a.offset, b.offset);
  return {a.region, offset, std::max(a.end(), b.end()) - offset};
}

/// How a compiled shader gets one of its tensors. Throws if it declares something else there.
Descriptor descriptor_for(const ir::UserKernel& user, int binding, const ir::Layout& layout,
                          const Place& place, const Capabilities& caps) {
  const auto& [kind, bytes] = user.declared[binding];
  const std::string& name = user.tensors[binding].name;
  std::map<std::string, Descriptor> fitting{{"buffer", Descriptor::Buffer}};
  if (layout.is_texture()) {
    const auto [format, prefix] = row_of(layout.format);
    const int rank = layout.dimensions();
    fitting = {{fmt::format("{} {}image{}D", format, prefix, rank), Descriptor::StorageImage},
               {fmt::format("{}sampler{}D", prefix, rank), Descriptor::ImageWithSampler},
               {fmt::format("{}texture{}D", prefix, rank), Descriptor::SampledImage}};
  } else if (place.bytes > caps.binding_bytes) {
    unsupported("{} takes {} bytes, and a binding of this device has at most {}", name, place.bytes,
                caps.binding_bytes);
  }
  if (kind.empty()) return layout.is_texture() ? Descriptor::SampledImage : Descriptor::Buffer;
  if (!fitting.contains(kind))
    fail("the shader declares {} as {}, but the tensor is for {}", name, kind,
         fmt::join(std::views::keys(fitting), " or "));
  if (!layout.is_texture() && bytes > place.bytes)
    fail("the shader declares {} with {} bytes, but the tensor has {}", name, bytes, place.bytes);
  return fitting.at(kind);
}

}  // namespace

Shader::Shader(const Target& target, ValueId value, int overflow_error, Allowance allowance)
    : target_(target), id_(value), overflow_error_(overflow_error), allowance_(allowance) {
  graph()[value].is<ir::Custom>() ? assign_user_slots() : assign_slots();
  check_slots();
}

void Shader::add_slot(ValueId value, bool writes) {
  const Descriptor image = writes ? Descriptor::StorageImage : Descriptor::SampledImage;
  slot_of_[value] = count(slots_);
  slots_.push_back({{target_.places[value],
                     graph()[value].layout.is_texture() ? image : Descriptor::Buffer, writes},
                    value});
}

void Shader::add_status_slot() {
  slot_of_[kStatus] = count(slots_);
  slots_.push_back({{.place = target_.status, .writes = true, .shared_status = true}, kStatus});
}

void Shader::assign_slots() {
  std::vector<ValueId> reads;
  value().for_each_load([&](const ir::Expr& load) {
    if (std::ranges::count(reads, load->value) == 0) reads.push_back(load->value);
  });
  const bool checks = value().has_checks();
  const auto in_buffer = [&](ValueId id) { return !graph()[id].layout.is_texture(); };
  const auto needed = std::ranges::count_if(reads, in_buffer) + (in_buffer(id_) ? 1 : 0) +
                      count(side_outputs()) + (checks || target_.narrows ? 1 : 0);
  // Past this many, descriptors cost more than they are worth even where they are allowed.
  constexpr int kMostBuffers = 24;
  const bool tight = needed > std::min(caps().storage_buffers, kMostBuffers);

  const auto add = [&](ValueId id, bool writes) {
    const Place& place = target_.places[id];
    // When bindings are tight, what is read from one buffer shares one, as does what is written.
    const auto shared = std::ranges::find_if(slots_, [&](const Slot& slot) {
      return tight && in_buffer(id) && slot.binding.writes == writes &&
             slot.binding.place.region == place.region &&
             hull(slot.binding.place, place).bytes <= caps().binding_bytes;
    });
    if (shared == slots_.end()) return add_slot(id, writes);
    slot_of_[id] = static_cast<int>(shared - slots_.begin());
    shared->binding.place = hull(shared->binding.place, place);
  };
  add(id_, true);
  slots_[0].binding.writes_part = value().layout.placed.has_value();
  for (const ValueId id : side_outputs()) add(id, true);
  for (const ValueId id : reads) add(id, false);
  if (checks) add_status_slot();
}

void Shader::assign_user_slots() {
  const ir::Custom& custom = *value().as<ir::Custom>();
  const ir::UserKernel& user = *custom.kernel;
  for (int i = 0; i < count(user.declared); ++i) {
    add_slot(custom.tensors[i]->value, user.tensors[i].writes);
    slots_.back().binding.descriptor = descriptor_for(
        user, i, graph()[custom.tensors[i]->value].layout, slots_.back().binding.place, caps());
  }
  // A tensor that is passed twice has one binding, so those that are written to come first.
  for (const bool writes : {true, false}) {
    for (int i = 0; i < count(custom.tensors); ++i) {
      const ValueId id = custom.tensors[i]->value;
      if (!slot_of_.contains(id) && writes == user.tensors[i].writes) add_slot(id, writes);
    }
  }
  for (const ir::Expr& block : custom.blocks) {
    add_slot(block->value, false);
    slots_.back().binding.descriptor = Descriptor::Uniform;
  }
}

std::span<const ValueId> Shader::side_outputs() const {
  const auto found = target_.side_outputs.find(id_);
  return found != target_.side_outputs.end() ? found->second : std::span<const ValueId>();
}

void Shader::check_slots() {
  std::map<Descriptor, int> descriptors;
  for (Slot& slot : slots_) {
    Binding& binding = slot.binding;
    if (binding.address_word >= 0) continue;
    if (binding.descriptor != Descriptor::Buffer ||
        (!target_.tabled && binding.place.bytes <= caps().binding_bytes)) {
      ++descriptors[binding.descriptor];
      continue;
    }
    if (!caps().buffer_address) {
      unsupported("a tensor takes {} bytes, and this device's shaders reach only {}",
                  binding.place.bytes, caps().binding_bytes);
    }
    binding.address_word = count(words_);
    words_.insert(words_.end(), 2, Index(0));
    require_extension("GL_EXT_buffer_reference");
    require_extension("GL_EXT_buffer_reference_uvec2");
  }
  constexpr int kMostSamplers = 16;  // What Vulkan guarantees.
  const auto check = [&](Descriptor kind, int most, std::string_view what) {
    if (descriptors[kind] > most)
      unsupported("the kernel needs {} {}, and this device offers {}", descriptors[kind], what,
                  most);
  };
  check(Descriptor::ImageWithSampler, kMostSamplers, "samplers");
  descriptors[Descriptor::SampledImage] += descriptors[Descriptor::ImageWithSampler];
  check(Descriptor::Buffer, caps().storage_buffers, "buffers");
  check(Descriptor::SampledImage, caps().sampled_images, "textures to read");
  check(Descriptor::StorageImage, caps().storage_images, "textures to write");
}

void Shader::define(std::string_view name, std::string_view text) {
  definitions_ += fmt::format("#define {} {}\n", name, text);
}

void Shader::define(std::string_view name, const Index& size) {
  define(name, size.is_constant() ? fmt::to_string(size.offset()) : uniform(size));
}

void Shader::use_subgroups(int threads, int size) {
  uses_subgroups_ = size != 0 && threads % size == 0;
  if (!uses_subgroups_) return;
  subgroup_ = size;
  require_extension("GL_KHR_shader_subgroup_shuffle");
}

bool Shader::passes_numbers() const {
  constexpr int kWordsKeptFree = 8;
  return target_.generic && count(words_) < most_words() - kWordsKeptFree;
}

std::string Shader::number(int64_t value) {
  if (value != static_cast<std::int32_t>(value))
    unsupported("the index {} does not fit 32 bits", value);
  // Small numbers are lanes and window sizes, which differ little from one tensor to the next.
  constexpr int64_t kSmall = 8;
  if (std::abs(value) > kSmall && passes_numbers()) return uniform(value);
  return value < 0 ? fmt::format("({})", value) : fmt::to_string(value);
}

std::string Shader::uniform(const Index& size) {
  if (size.is(0) || (size.is_constant() && !target_.generic)) return number(size.offset());
  const auto found = std::find(words_.begin() + own_words_, words_.end(), size);
  if (found != words_.end()) return fmt::format("p{}", found - words_.begin());
  if (count(words_) >= most_words())
    unsupported("the kernel needs over {} words of push constants", most_words());
  words_.push_back(size);
  return fmt::format("p{}", count(words_) - 1);
}

std::string Shader::word(const Index& bits) {
  own_words_ = count(words_);
  if (own_words_ >= most_words())
    unsupported("the kernel needs over {} words of push constants", most_words());
  words_.push_back(bits);
  return fmt::format("p{}", own_words_++);
}

std::string_view Shader::type(DType dtype) {
  switch (compute_type(dtype)) {
    case DType::Bool:
      return "bool";
    case DType::Int32:
      return "int";
    case DType::Int64:
      uses_int64_ = true;
      return "i64";
    case DType::Float64:
      if (!caps().float64) unsupported("this device has no float64");
      uses_float64_ = true;
      return "double";
    default:
      return "float";
  }
}

std::string Shader::buffer(ValueId value, Access access) {
  const int slot = slot_of_.at(value);
  slots_[slot].accesses.insert(access);
  if (!row_of(access).extension.empty()) require_extension(std::string(row_of(access).extension));
  return fmt::format("x{}_{}", slot, row_of(access).suffix);
}

std::string Shader::element(ValueId value, Access access, const std::string& index) {
  const std::string array = buffer(value, access);
  const int word = slots_[slot_of_.at(value)].binding.address_word;
  if (word < 0) return fmt::format("{}[{}]", array, index);
  // Drivers work out the offset of an array's element in 32 bits.
  return fmt::format("X{}(address_at(uvec2(p{}, p{}), {}, {}u)).data[0]", array.substr(1), word,
                     word + 1, index, row_of(access).bytes);
}

int64_t Shader::start(ValueId value) const {
  const int64_t bytes =
      target_.places[value].offset - slots_[slot_of_.at(value)].binding.place.offset;
  return bytes / static_cast<int64_t>(item_size(graph()[value].stored));
}

std::string Shader::image(ValueId value) {
  require_extension("GL_EXT_samplerless_texture_functions");
  return fmt::format("x{}", slot_of_.at(value));
}

std::string Shader::fetch_texel(ValueId value, const std::string& position) {
  const bool stored_to = slots_[slot_of_.at(value)].binding.writes;
  return stored_to ? fmt::format("imageLoad({}, {})", image(value), position)
                   : fmt::format("texelFetch({}, {}, 0)", image(value), position);
}

int Shader::binding_of(ValueId value) const {
  return static_cast<int>(
      std::count_if(slots_.begin(), slots_.begin() + slot_of_.at(value),
                    [](const Slot& slot) { return slot.binding.address_word < 0; }));
}

std::string Shader::status() { return buffer(kStatus, Access::Words1) + "[0]"; }

void Shader::use_overflow() {
  if (std::exchange(uses_overflow_, true)) return;
  if (!slot_of_.contains(kStatus)) {
    add_status_slot();
    check_slots();
  }
  define("STATUS", status());
  define("OVERFLOW_BIT", fmt::format("{:#x}u", kOverflowBit));
}

bool Shader::protects_state() const {
  const ValueId owner = graph().memory_owner(id_);
  return target_.narrows && owner != id_ && graph()[owner].is_state();
}

}  // namespace pumice::codegen
