// Each family of operators lives in the file of its name.
#pragma once

#include "ops/common.h"
#include "ops/registry.h"

namespace pumice::ops {

void define_activations(Registry& r);
void define_arithmetic(Registry& r);
void define_attention(Registry& r);
void define_convolutions(Registry& r);
void define_copies(Registry& r);
void define_einsum(Registry& r);
void define_elementary(Registry& r);
void define_embeddings(Registry& r);
void define_executorch(Registry& r);
void define_factories(Registry& r);
void define_grids(Registry& r);
void define_indexing(Registry& r);
void define_logic(Registry& r);
void define_norm_gradients(Registry& r);
void define_losses(Registry& r);
void define_masks(Registry& r);
void define_normalizations(Registry& r);
void define_padding(Registry& r);
void define_patches(Registry& r);
void define_pooling(Registry& r);
void define_products(Registry& r);
void define_quantization(Registry& r);
void define_random(Registry& r);
void define_rearrangements(Registry& r);
void define_recurrent(Registry& r);
void define_reductions(Registry& r);
void define_scans(Registry& r);
void define_scatters(Registry& r);
void define_searching(Registry& r);
void define_sizes(Registry& r);
void define_slices(Registry& r);
void define_sorting(Registry& r);
void define_statistics(Registry& r);
void define_strides(Registry& r);
void define_upsampling(Registry& r);
void define_views(Registry& r);

}  // namespace pumice::ops
