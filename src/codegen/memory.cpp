// Loads and stores for buffers of every type. They are arrays of 32-bit words to a shader, so
// that narrow types work on devices without 8- and 16-bit storage.
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/hook.h"

namespace pumice::codegen {

using ir::Expr;
using ir::Index;

namespace {

constexpr int64_t kWordBytes = 4;
constexpr int64_t kVectorBytes = 16;
constexpr std::string_view kComponents = "xyzw";

int64_t width_of(DType dtype) { return static_cast<int64_t>(item_size(dtype)); }

int fraction_bits_of(DType float8) { return float8 == DType::Float8E4M3FN ? 3 : 2; }

Access access_for(int64_t bytes) {
  return bytes == kVectorBytes ? Access::Words4 : (bytes == 8 ? Access::Words2 : Access::Words1);
}

std::string words_type(int64_t bytes) {
  return bytes == kWordBytes ? "uint" : fmt::format("uvec{}", bytes / kWordBytes);
}

}  // namespace

Index Hook::address_of(ir::ValueId id, const ir::Coords& coords) const {
  const ir::Value& tensor = shader_.graph()[id];
  return tensor.layout.address(tensor.sizes, coords) + shader_.start(id);
}

std::string Hook::decode_pair(DType stored, const std::string& low, const std::string& high) {
  return let(shader_.type(stored), stored == DType::Int64
                                       ? fmt::format("i64_from_words({}, {})", low, high)
                                       : fmt::format("packDouble2x32(uvec2({}, {}))", low, high));
}

std::string Hook::decode(DType stored, const std::string& word, const Index& item,
                         const std::string& guard) {
  if (stored == DType::Float32) return let("float", fmt::format("uintBitsToFloat({})", word));
  if (stored == DType::Int32) return let("int", fmt::format("int({})", word));
  if (stored == DType::UInt32)
    return let(shader_.type(stored), fmt::format("i64_from_words({}, 0u)", word));
  if (is_float(stored) && width_of(stored) == 2 && item.is_constant()) {
    const char* unpack = stored == DType::Float16 ? "unpackHalf2x16" : "unpack_bfloats";
    std::string half = fmt::format("{}.{}", let("vec2", fmt::format("{}({})", unpack, word)),
                                   kComponents[item.offset()]);
    unpacked_[half] = {word, stored, item.offset()};
    return half;
  }
  const int64_t bits = width_of(stored) * 8;
  const bool is_signed = stored == DType::Int8 || stored == DType::Int16;
  const std::string shift = item.is_constant()
                                ? fmt::to_string(item.offset() * bits)
                                : fmt::format("{} * {}", emit_index(item, guard), bits);
  const std::string field =
      fmt::format("{}({}({}), {}, {})", item.is_constant() ? "bitfieldExtract" : "field_of",
                  is_signed ? "int" : "uint", word, shift, bits);
  if (stored == DType::Float16) return let("float", fmt::format("unpackHalf2x16({}).x", field));
  if (stored == DType::BFloat16)
    return let("float", fmt::format("uintBitsToFloat({} << 16)", field));
  std::string name =
      let(shader_.type(stored),
          is_float8(stored) ? fmt::format("float8_decode({}, {})", field, fraction_bits_of(stored))
                            : fmt::format("{}({})", shader_.type(stored), field));
  if ((stored == DType::Int8 || is_float8(stored)) && item.is_constant())
    unpacked_[name] = {word, stored, item.offset()};
  return name;
}

std::string Hook::fetch(int64_t bytes, const std::string& element, const std::string& guard) {
  const std::string type = words_type(bytes);
  const std::string text = guarded(guard, element, type);
  if (!holds_) return let(type, text);
  for (const Scope& scope : scopes_)
    if (scope.by_text.contains(text)) return scope.by_text.at(text);
  const std::string slot =
      fmt::format("held[{}].{}", held_++, kComponents.substr(0, bytes / kWordBytes));
  line(fmt::format("if (early) {} = {};", slot, text));
  return scopes_.back().by_text[text] = let(type, slot);
}

std::string Hook::emit_load(const Expr& load, const std::string& guard) {
  const ir::Value& tensor = shader_.graph()[load->value];
  if (tensor.numel().is(0)) return literal(ir::constant(0, load->dtype));
  if (tensor.layout.is_texture()) return load_texel(load, guard);

  // Take the widest vector in which the element's position is the same for all invocations.
  const Index address = address_of(load->value, load->indices);
  const int64_t width = width_of(tensor.stored);
  int64_t bytes = kVectorBytes;
  while (bytes > std::max(width, kWordBytes) &&
         (address.terms_gcd() % (bytes / width) != 0 || shader_.reach(load->value) % bytes != 0))
    bytes /= 2;
  const Index item = address % (bytes / width);
  const std::string element =
      shader_.element(load->value, access_for(bytes), emit_index(address / (bytes / width), guard));
  const std::string words = fetch(bytes, element, guard);
  const auto word = [&](int64_t i) {
    return bytes == kWordBytes ? words : fmt::format("{}.{}", words, kComponents[i]);
  };
  if (width == 8)
    return decode_pair(tensor.stored, word(item.value() * 2), word(item.value() * 2 + 1));
  const int64_t per_word = kWordBytes / width;
  return decode(tensor.stored, word((item / per_word).value()), item % per_word, guard);
}

std::string Hook::encode(DType stored, const std::string& value) {
  switch (stored) {
    case DType::Float32:
      return fmt::format("floatBitsToUint({})", value);
    case DType::Float16:
      return fmt::format("pack_halves({}, 0.0)", value);
    case DType::BFloat16:
      return fmt::format("pack_bfloats({}, 0.0)", value);
    case DType::Float64:
      return fmt::format("unpackDouble2x32({})", value);
    case DType::Int64:
      return fmt::format("i64_words({})", value);
    case DType::Int8:
    case DType::UInt8:
      return fmt::format("(uint({}) & 0xffu)", value);
    case DType::Float8E4M3FN:
    case DType::Float8E5M2:
      return fmt::format("float8_encode({}, {})", value, fraction_bits_of(stored));
    case DType::UInt32:
      return fmt::format("i64_words({}).x", value);
    case DType::Int16:
    case DType::UInt16:
      return fmt::format("(uint({}) & 0xffffu)", value);
    default:
      return fmt::format("uint({})", value);
  }
}

std::string Hook::pack_word(DType stored, std::span<const std::string> values) {
  if (const auto first = unpacked_.find(values[0]); first != unpacked_.end()) {
    const std::string& source = std::get<0>(first->second);
    bool whole = true;
    for (int64_t i = 0; i < count(values); ++i) {
      const auto found = unpacked_.find(values[i]);
      whole &= found != unpacked_.end() && found->second == std::tuple(source, stored, i);
    }
    if (whole) return source;
  }
  if (is_float(stored) && width_of(stored) == 2) {
    // Halves that come from memory move as they are.
    const auto low = unpacked_.find(values[0]);
    const auto high = unpacked_.find(values[1]);
    const auto is_half = [&](auto found) {
      return found != unpacked_.end() && std::get<1>(found->second) == stored;
    };
    if (is_half(low) && is_half(high)) {
      return fmt::format("join_halves({}, {}, {}, {})", std::get<0>(low->second),
                         std::get<2>(low->second), std::get<0>(high->second),
                         std::get<2>(high->second));
    }
    return fmt::format("pack_{}({}, {})", stored == DType::Float16 ? "halves" : "bfloats",
                       values[0], values[1]);
  }
  std::string word = encode(stored, values[0]);
  for (int i = 1; i < count(values); ++i)
    word += fmt::format(" | {} << {}", encode(stored, values[i]), i * width_of(stored) * 8);
  return word;
}

std::string Hook::packed(DType stored, std::span<const Expr> elements) {
  std::vector<std::string> values;
  for (const Expr& element : elements) values.push_back(value(element));
  return pack_word(stored, values);
}

void Hook::store_run(const Index& address, std::span<const Lane> lanes) {
  const DType stored = shader_.graph()[target_].stored;
  const int64_t bytes = width_of(stored) * count(lanes);
  std::vector<std::string> values;
  for (const Lane& lane : lanes) values.push_back(value(lane.value));
  if (bytes < kWordBytes) return store_part(address, values[0]);
  const int64_t per_word = std::max<int64_t>(kWordBytes / width_of(stored), 1);
  std::vector<std::string> words;
  for (int64_t i = 0; i < count(values); i += per_word)
    words.push_back(pack_word(stored, std::span(values).subspan(i, per_word)));
  line(fmt::format("{} = {}({});",
                   shader_.element(target_, access_for(bytes), index(address / count(lanes))),
                   words_type(bytes), fmt::join(words, ", ")));
}

void Hook::store_part(const Index& address, const std::string& value) {
  const DType stored = shader_.graph()[target_].stored;
  const int64_t bits = width_of(stored) * 8;
  if (shader_.caps().narrow_stores) {
    line(fmt::format(
        "{} = uint{}_t({});",
        shader_.element(target_, bits == 8 ? Access::Bits8 : Access::Bits16, index(address)), bits,
        encode(stored, value)));
    return;
  }
  // Others may write the rest of the word meanwhile. One atomic exchange keeps two writes to the
  // same element from mixing their bits.
  shader_.note_exchanges(target_);
  const std::string word = shader_.element(target_, Access::Words1, index(address / (32 / bits)));
  line(fmt::format("UPDATE_WORD({}, with_field(seen, {}, {} * {}, {}))", word,
                   encode(stored, value), index(address % (32 / bits)), bits, bits));
}

std::string Hook::nothing_overflowed() {
  shader_.use_overflow();
  return "nothing_overflowed()";
}

void Hook::store(const std::vector<Lane>& lanes) {
  const ir::Value& tensor = shader_.graph()[target_];
  if (tensor.layout.is_texture()) return store_texels(lanes);
  ir::Coords addresses;
  for (const Lane& lane : lanes) addresses.push_back(address_of(target_, lane.coords));
  const int64_t width = width_of(tensor.stored);
  const auto adjoin = [&](int64_t first, int64_t length) {
    if (first + length > count(lanes) || !addresses[first].multiple_of(length)) return false;
    for (int64_t i = 1; i < length; ++i)
      if (addresses[first + i] != addresses[first] + i ||
          !lanes[first + i].valid.same(lanes[first].valid))
        return false;
    return true;
  };
  for (int64_t first = 0; first < count(lanes);) {
    const Expr& valid = lanes[first].valid;
    if (!valid.is(1)) open(fmt::format("if ({})", value(valid)));
    // All loads come before the first store, which the driver cannot know to be harmless.
    for (int64_t i = first; i < count(lanes) && lanes[i].valid.same(valid); ++i) {
      value(lanes[i].value);
      if (tensor.is_narrowed()) watch_range(lanes[i].value);
    }
    const bool protects = shader_.protects_state();
    if (holds_) open("if (!early)");
    if (protects) open(fmt::format("if ({})", nothing_overflowed()));
    while (first < count(lanes) && lanes[first].valid.same(valid)) {
      int64_t length = kVectorBytes / width;
      while (length > 1 && !adjoin(first, length)) length /= 2;
      if (length * width < kWordBytes) length = 1;
      store_run(addresses[first], std::span(lanes).subspan(first, length));
      first += length;
    }
    if (protects) close();
    if (holds_) close();
    if (!valid.is(1)) close();
  }
}

void Hook::combine(const Lane& lane, const ir::Function& function) {
  const DType stored = shader_.graph()[target_].stored;
  const int64_t bits = width_of(stored) * 8;
  const Index address = address_of(target_, lane.coords);
  const Expr valid =
      shader_.protects_state() ? lane.valid & named(nothing_overflowed(), DType::Bool) : lane.valid;
  open(fmt::format("if ({})", value(valid)));
  const std::string addend = value(lane.value);
  if (stored == DType::Int64) {
    if (&function != &ir::fn::add) fail("internal: an atomic {} of int64", function.name);
    // Whoever makes the low word wrap carries the one, so the sum is right once all are done.
    const std::string parts = let("uvec2", encode(stored, addend));
    const std::string low = shader_.element(target_, Access::Words1, index(address * 2));
    const std::string high = shader_.element(target_, Access::Words1, index(address * 2 + 1));
    line(fmt::format("uint before = atomicAdd({}, {}.x);", low, parts));
    line(fmt::format("atomicAdd({0}, {1}.y + uint(before > ~{1}.x));", high, parts));
    return close();
  }
  const bool floats = stored == DType::Float32 && shader_.caps().float_atomics;
  if (&function == &ir::fn::add && (floats || stored == DType::Int32)) {
    line(fmt::format(
        "atomicAdd({}, {});",
        shader_.element(target_, floats ? Access::Floats : Access::Words1, index(address)),
        floats ? addend : encode(stored, addend)));
    return close();
  }
  const Index item = address % (32 / bits);
  const std::string shift = fmt::format("{} * {}", index(item), bits);
  const std::string word = shader_.element(target_, Access::Words1, index(address / (32 / bits)));
  open(fmt::format("for (uint seen = {};;)", word));
  const std::string merged =
      emit_call(function, lane.value->dtype, {decode(stored, "seen", item, ""), addend});
  line(fmt::format("uint merged = with_field(seen, {}, {}, {});", encode(stored, merged), shift,
                   bits));
  line("if (merged == seen) break;");
  line(fmt::format("uint found = atomicCompSwap({}, seen, merged);", word));
  line("if (found == seen) break;");
  line("seen = found;");
  close();
  close();
}

}  // namespace pumice::codegen
