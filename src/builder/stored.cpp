#include "builder/stored.h"

#include "builder/common.h"

namespace pumice::ops {

Tensor to_stored(const Tensor& x, const ir::Packed& packed) {
  return x.view(packed.stored_sizes(x.sizes()),
                [&](const Coords& at) { return packed.original(at); });
}

Tensor from_stored(const Tensor& stored, const ir::Packed& packed) {
  return stored.view(packed.original(stored.sizes()),
                     [&](const Coords& at) { return packed.stored_coords(at); });
}

void run_custom(Builder& builder, ir::Custom custom, const std::vector<Tensor>& tensors,
                const std::vector<Bytes>& blocks) {
  const std::vector<ir::UserKernel::Tensor>& declared = custom.kernel->tensors;
  const auto packing = [&](int i) {
    return ir::Packed(declared[i].layout, tensors[i].rank(), texel_for(tensors[i].dtype()));
  };
  const auto pinned = [&](ir::Value value) {
    value.pinned = true;
    const Coords corner(value.rank());
    return builder.add(std::move(value)).at(corner);
  };
  for (int i = 0; i < count(tensors); ++i) {
    const Tensor stored = to_stored(tensors[i], packing(i));
    ir::Value copy{.dtype = stored.dtype(), .sizes = stored.sizes(), .layout = packing(i).layout()};
    if (declared[i].reads) copy.primitive = ir::Map{stored.at(axes_of(stored.sizes()))};
    custom.tensors.push_back(pinned(std::move(copy)));
  }
  for (const Bytes& block : blocks) {
    custom.blocks.push_back(pinned(
        {.primitive = ir::Stored{block}, .dtype = DType::UInt8, .sizes = {block.data.size()}}));
  }
  const Expr dispatch = pinned({.primitive = custom});
  for (int i = 0; i < count(tensors); ++i) {
    if (!declared[i].writes) continue;
    const ir::Value& before = builder.graph()[custom.tensors[i]->value];
    const Tensor after = builder.add({.primitive = ir::SideOutput{dispatch},
                                      .dtype = before.dtype,
                                      .sizes = before.sizes,
                                      .overwrites = custom.tensors[i]->value,
                                      .pinned = true,
                                      .layout = before.layout});
    tensors[i].assign(from_stored(after, packing(i)));
  }
}

}  // namespace pumice::ops
