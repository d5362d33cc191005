// The passes. Each leaves the graph compact.
#pragma once

#include "base/capabilities.h"
#include "ir/graph.h"
#include "passes/encode.h"

namespace pumice::passes {

struct Settings {
  Capabilities caps;
  bool half_storage = false;
  bool textures = false;
  bool fuse = true;
  bool constants = true;  ///< may be false only if no value is Stored
  int weight_bits = 0;    ///< 8 or 4 to quantize weights
};

/// Runs those that do not depend on the sizes of a call, in this order.
void optimize(ir::Graph& graph, const Settings& settings);

/// Prints the graph if PUMICE_DEBUG asks for it, and verifies it if PUMICE_VERIFY is set.
void inspect(const ir::Graph& graph, std::string_view after);

/// Notes in which type the model multiplies, before fusion hides that.
void note_operand_dtypes(ir::Graph& graph);

/// Lets scatters into state write to its own memory, where nothing needs the old contents.
void update_in_place(ir::Graph& graph);

/// Folds copies, views and fills into their readers.
void inline_views(ir::Graph& graph);

/// Finds the values that can be computed once, at load.
void mark_constants(ir::Graph& graph);

struct Quantized {
  ir::ValueId weight;
  ir::Coding coding;
  Encoded encoded;
};

/// Adds codes and scales for the weights of linear layers and embeddings, and for all that are
/// coded in their file. With 0 `bits`, only for those. It leaves the graph's other values alone.
std::vector<Quantized> add_encoders(ir::Graph& graph, int bits);

/// Has the readers of those weights load from a matrix that decodes them.
void quantize_weights(ir::Graph& graph, int bits);

/// For models that come quantized. A product of two dequantized tensors becomes one of their int8
/// codes, with the rest in its epilogue. Other dequantized matrices are coded, without loss.
void fold_quantization(ir::Graph& graph);

/// Joins chains of elementwise work.
void fuse_elementwise(ir::Graph& graph);

/// Moves elementwise work into the template or reduction that feeds it.
void fuse_epilogues(ir::Graph& graph);

/// Finds a product, a softmax and a product that together are attention.
void recognise_attention(ir::Graph& graph);

/// Makes the query heads that share their keys rows of one attention.
void group_queries(ir::Graph& graph);

/// Finds the key from which on a causal mask hides all, even if that depends on data.
void limit_keys(ir::Graph& graph);

/// Joins the products of one input with several weights. Needs the bounds of the constants.
void merge_products(ir::Graph& graph, bool half_storage);

/// Moves what is left into its one reader, where that repeats little work.
void fuse_producers(ir::Graph& graph);

/// Sets Value::bounds where it can. It reads large weights for that only with `matrices`.
void bound_constants(ir::Graph& graph, bool matrices);

/// Gives each constant factor of a contraction a dense copy, with the depth innermost and with
/// any scale by column, such as that of a batch norm, multiplied in. With `half_storage`, the copy
/// may be stored as float16 later.
void pack_factors(ir::Graph& graph, bool half_storage);

/// Orders the axes of each tensor in memory.
void choose_layouts(ir::Graph& graph);

/// Stores weights and activations as float16, and lets matmuls round their operands to it, but for
/// those that precision.h finds to need float32.
void store_as_half(ir::Graph& graph);

/// Moves the decoding of quantized weights into the loads of their readers.
void decode_in_kernels(ir::Graph& graph);

/// Puts activations and weights into textures where the device and their kernels allow.
void use_textures(ir::Graph& graph, const Capabilities& caps);

/// Makes a copy, at load, of each weight whose bytes in the file are not what kernels want.
void repack_weights(ir::Graph& graph);

/// Follows optimize(), for one size class: fixes sizes of 1, splits attention, and fuses around
/// products of one row. Returns the new ids by old id, as Graph::compact() does.
std::vector<ir::ValueId> specialize(ir::Graph& graph, std::span<const ir::Range> symbols,
                                    const Settings& settings);

/// Whether the value's kernel writes whole texels along its innermost axis.
bool writes_texels(const ir::Value& value);

// These two follow optimize() where each input and output has a buffer or an image of its own.

struct Destination {
  ir::Shape sizes;
  ir::Layout layout;                      ///< row-major
  std::optional<ir::ValueId> overwrites;  ///< an input
};

/// Makes each output's kernel write to its destination, or else adds a copy. `may_alias` says that
/// an input may share memory with another.
void place_outputs(ir::Graph& graph, std::span<const Destination> destinations, bool may_alias);

/// Where a kernel would need too many bindings, copies what it reads to the arena.
void gather_ports(ir::Graph& graph, const Capabilities& caps);

}  // namespace pumice::passes
