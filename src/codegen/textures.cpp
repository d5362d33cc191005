// Loads and stores for textures of every format.
#include <fmt/ranges.h>

#include "codegen/hook.h"

namespace pumice::codegen {

using ir::Expr;
using ir::Layout;

std::string texel_type(const Layout& layout) {
  return fmt::format("{}vec4", row_of(layout.format).prefix);
}

std::string Hook::texel_position(const Layout& layout, const Layout::Spot& spot,
                                 const std::string& guard) {
  std::vector<std::string> parts;
  // No coordinate is negative, but without max() NVIDIA's driver 580 fetches zeros at some that
  // count down, such as 4 - i.
  for (int i = 0; i < layout.dimensions(); ++i)
    parts.push_back(fmt::format("max({}, 0)", emit_index(spot.position.at(i), guard)));
  return fmt::format("ivec{}({})", parts.size(), fmt::join(parts, ", "));
}

std::string Hook::load_texel(const Expr& load, const std::string& guard) {
  const ir::Value& tensor = shader_.graph()[load->value];
  const Layout::Spot spot = tensor.layout.spot(tensor.sizes, load->indices);
  const std::string type = texel_type(tensor.layout);
  const std::string fetch =
      shader_.fetch_texel(load->value, texel_position(tensor.layout, spot, guard));
  const std::string four = let(type, guarded(guard, fetch, type));
  const auto component = [&](const ir::Index& i) {
    return fmt::format("{}[{}]", four, emit_index(i, guard));
  };
  if (tensor.layout.format == Texel::Pairs) {
    const std::string low = component(spot.component * 2);
    return decode_pair(tensor.stored, low, component(spot.component * 2 + 1));
  }
  std::string element = component(spot.component);
  if (tensor.stored == DType::BFloat16) return decode(tensor.stored, element, 0, guard);
  if (is_float(tensor.stored)) return element;
  const std::string_view scalar = shader_.type(tensor.stored);
  return let(scalar, fmt::format("{}({})", scalar, element));
}

void Hook::store_texels(const std::vector<Lane>& lanes) {
  const ir::Value& tensor = shader_.graph()[target_];
  const int width = tensor.layout.per_texel();
  const bool as_bits = row_of(tensor.layout.format).prefix == "u";
  for (int first = 0; first < count(lanes); first += width) {
    const Layout::Spot spot = tensor.layout.spot(tensor.sizes, lanes[first].coords);
    if (!spot.component.is(0) || count(lanes) % width != 0)
      fail("internal: a kernel writes part of a texel");
    open(fmt::format("if ({})", value(lanes[first].valid)));
    std::vector<std::string> values;
    for (const Lane& lane : std::span(lanes).subspan(first, width)) {
      const Expr element = lane.valid.same(lanes[first].valid)
                               ? lane.value
                               : guard(lane.valid, lane.value, ir::constant(0, lane.value->dtype));
      if (tensor.is_narrowed()) watch_range(element);
      // Images may round toward zero.
      const std::string rounded = value(ir::cast(element, tensor.stored));
      values.push_back(as_bits ? encode(tensor.stored, rounded) : rounded);
    }
    line(fmt::format("imageStore({}, {}, {}({}));", shader_.image(target_),
                     texel_position(tensor.layout, spot, ""), texel_type(tensor.layout),
                     fmt::join(values, ", ")));
    close();
  }
}

}  // namespace pumice::codegen
