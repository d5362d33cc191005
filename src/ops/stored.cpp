#include "ops/stored.h"

#include "ops/common.h"

namespace pumice::ops {

using ir::Primitive;

Tensor to_stored(const Tensor& x, const ir::Packed& packed) {
  return x.view(packed.stored_sizes(x.sizes()),
                [&](const Coords& at) { return packed.original(at); });
}

Tensor from_stored(const Tensor& stored, const ir::Packed& packed) {
  return stored.view(packed.original(stored.sizes()),
                     [&](const Coords& at) { return packed.stored_coords(at); });
}

void run_custom(Builder& builder, std::shared_ptr<const ir::Custom> custom,
                const std::vector<Tensor>& tensors, const std::vector<Bytes>& blocks,
                Shape numbers) {
  ir::Graph& graph = builder.graph();
  const auto packing = [&](int i) {
    return ir::Packed(custom->tensors[i].layout, tensors[i].rank(), texel_for(tensors[i].dtype()));
  };
  std::vector<Expr> operands;
  const auto add_operand = [&](ir::Value value) {
    value.pinned = true;
    const Coords corner(value.rank());
    operands.push_back(builder.add(std::move(value)).at(corner));
  };
  for (int i = 0; i < count(tensors); ++i) {
    const Tensor stored = to_stored(tensors[i], packing(i));
    const bool reads = custom->tensors[i].reads;
    add_operand({.primitive = reads ? Primitive::Map : Primitive::Memory,
                 .dtype = stored.dtype(),
                 .sizes = stored.sizes(),
                 .body = reads ? stored.at(ir::axes_of(stored.sizes())) : Expr(),
                 .layout = packing(i).layout()});
  }
  for (const Bytes& block : blocks) {
    add_operand({.primitive = Primitive::Stored,
                 .dtype = DType::UInt8,
                 .sizes = {block.data.size()},
                 .bytes = block});
  }
  const Tensor dispatch = builder.add({.primitive = Primitive::Custom,
                                       .operands = operands,
                                       .inner = std::move(numbers),
                                       .custom = custom,
                                       .pinned = true});
  for (int i = 0; i < count(tensors); ++i) {
    if (!custom->tensors[i].writes) continue;
    const ir::Value& before = graph[operands[i]->value];
    const Tensor after = builder.add({.primitive = Primitive::Memory,
                                      .dtype = before.dtype,
                                      .sizes = before.sizes,
                                      .operands = {dispatch.at({})},
                                      .overwrites = operands[i]->value,
                                      .pinned = true,
                                      .layout = before.layout});
    tensors[i].assign(from_stored(after, packing(i)));
  }
}

}  // namespace pumice::ops
