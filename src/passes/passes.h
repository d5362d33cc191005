// The passes. compile/pipeline.cpp has their order, and what each needs and leaves.
#pragma once

#include "base/capabilities.h"
#include "ir/graph.h"

namespace pumice::passes {

/// Where an output goes, if it is written to the caller's own memory.
struct Destination {
  ir::Shape sizes;
  ir::Layout layout;         ///< row-major
  std::optional<int> input;  ///< the position of the input that it overwrites
};

struct Settings {
  Capabilities caps;
  bool half_storage = false;
  DType half_dtype = DType::Float16;  ///< or bfloat16
  bool textures = false;
  bool fuse = true;
  const ir::QuantFormat* weight_format = nullptr;  ///< to quantize weights to
  /// Quantized and float16 weights may be multiplied in float16, as may attention.
  bool mixed = false;
  bool may_use_host = false;  ///< tables may stay in the host's memory, if the GPU has no room
  bool shares_state = false;  ///< other graphs use the same state

  /// Inputs and outputs stay in the caller's memory, as in an eager call. The next two are for
  /// that.
  bool in_place = false;
  std::vector<Destination> destinations = {};  ///< by output
  bool may_alias = false;                      ///< an input may share memory with another

  /// A program whose calls lend it the memory of its inputs, its outputs and its arena.
  bool borrows = false;
  std::vector<int> mutated_inputs = {};  ///< with that, the inputs that the last outputs replace

  std::vector<ir::Range> size_class = {};  ///< by symbol, for the passes that specialize

  /// Whether values are given a type with less range than their own.
  bool narrows_range() const { return half_storage && half_dtype == DType::Float16; }
};

// For the whole model, before it is cut into stages.

/// Lets scatters into state write to its own memory, where nothing needs the old contents. All
/// values keep their ids.
void update_in_place(ir::Graph& graph);

// For each stage.

/// Notes in which type the model multiplies, before fusion hides that.
void note_operand_dtypes(ir::Graph& graph);

/// Folds copies, views and fills into their readers.
void inline_views(ir::Graph& graph);

/// Finds the values that can be computed once, at load.
void mark_constants(ir::Graph& graph, const Settings& settings);

/// Quantizes the Stored value `weight` to int8 or int4. `gain`, if there is one, tells how large
/// the inputs of each column tend to be, in terms of axis 0; errors count in proportion to it.
ir::Encoded encode(ir::Graph& graph, ir::ValueId weight, const ir::QuantizedMatrix& matrix,
                   const ir::Expr& gain);

struct QuantizedWeight {
  ir::ValueId weight;
  ir::QuantizedMatrix matrix;
  ir::Encoded encoded;
};

/// Adds the values that quantize the weights of linear layers and embeddings, if there is a
/// `format`, and splits those that their file has quantized. It leaves all other values alone.
std::vector<QuantizedWeight> add_encoders(ir::Graph& graph, const ir::QuantFormat* format);

/// Has the readers of those weights load from a matrix that decodes them.
void quantize_weights(ir::Graph& graph, const Settings& settings);

/// For models that come quantized. A matmul of two dequantized tensors becomes an int8 matmul, with
/// the scales in its epilogue. Other dequantized matrices get a quantization format, without loss.
void fold_quantization(ir::Graph& graph);

/// Moves the conversion and the scaling of float8 weights from load time into a matmul's loads.
void keep_float8(ir::Graph& graph);

/// Joins chains of elementwise work.
void fuse_elementwise(ir::Graph& graph);

/// Moves elementwise work into the epilogue of the matmul, attention, scan or reduction before it.
void fuse_epilogues(ir::Graph& graph);

/// Finds a matmul, a softmax and a matmul that together are attention.
void recognise_attention(ir::Graph& graph);

/// Grouped-query attention: the heads that share their keys become rows of one tile.
void group_queries(ir::Graph& graph);

/// Lets attention skip the keys that a causal mask hides, even if the mask depends on data.
void limit_keys(ir::Graph& graph);

/// Sets Value::bounds where it can. It reads large weights for that only if narrows_range().
void bound_constants(ir::Graph& graph, const Settings& settings);

/// Horizontal fusion: the matmuls of one input with several weights become one.
void merge_matmuls(ir::Graph& graph, const Settings& settings);

/// Moves what is left into its one reader, where that repeats little work.
void fuse_producers(ir::Graph& graph);

/// Makes two shorter transforms of one that a workgroup cannot hold (Cooley and Tukey's rule).
void split_transforms(ir::Graph& graph, const Settings& settings);

/// Orders the axes of each tensor in memory.
void choose_layouts(ir::Graph& graph);
/// Where a large matmul could load an operand only element by element, gives it a copy with K
/// innermost and padded. For a convolution that is the image with its channels last. The copy of a
/// second operand is in the blocks that a weight would have.
void align_operands(ir::Graph& graph, const Settings& settings);
/// Gives each constant operand of a matmul a dense copy, with K innermost and with any scale by
/// column, such as that of a batch norm, multiplied in.
void pack_weights(ir::Graph& graph, const Settings& settings);
/// Stores weights and activations as `half_dtype`, and lets matmuls round their operands to it, but
/// for those that need float32.
void store_as_half(ir::Graph& graph, const Settings& settings);

/// Moves the decoding of quantized weights into the loads of their readers.
void decode_in_kernels(ir::Graph& graph);

/// Puts activations and weights into textures where the device and their kernels allow.
void use_textures(ir::Graph& graph, const Settings& settings);

/// Makes a copy, at load, of each weight whose bytes in the file are not what kernels want.
void repack_weights(ir::Graph& graph);

// For each size class. Weights stay as they are.

/// Puts in the symbols that are 0 or 1 throughout the class, which drops unused work. It leaves the
/// graph alone if a tensor would be empty, or a matmul or attention would lose its loop.
void fix_symbols(ir::Graph& graph, const Settings& settings);

/// Lets matmuls with quantized weights multiply in float16 where the model has bfloat16, or is
/// mixed. Rows of the other operand are scaled into its range.
void halve_operands(ir::Graph& graph, const Settings& settings);
/// Where many rows each choose an expert, puts those of one expert together in blocks, which are
/// then the batch of a tiled matmul.
void group_experts(ir::Graph& graph, const Settings& settings);

/// Takes work out of the loads of a large matmul or attention, whose every tile would repeat it.
void unfuse_operands(ir::Graph& graph, const Settings& settings);
/// Notes which blocks of keys a mask empties, so that long attention can skip them.
void summarize_masks(ir::Graph& graph, const Settings& settings);
/// In the body of a recurrence, moves a thin matmul into the Map that reads it. A step then takes
/// one dispatch.
void fuse_steps(ir::Graph& graph, const Settings& settings);
/// Split-KV: deals the keys out to several workgroups, where there would be too few to fill the
/// GPU.
void split_attention(ir::Graph& graph, const Settings& settings);

/// Where one position is written to a KV cache just before attention reads it, attention computes
/// that position itself and need not wait for the write.
void forward_new_keys(ir::Graph& graph);

/// A matvec whose epilogue reads another matvec of the same vector, as in a gated layer, does both.
void pair_matvecs(ir::Graph& graph);

/// Moves a norm, or the joining of split attention, into the matvecs that read it.
void add_prologues(ir::Graph& graph, const Settings& settings);

/// Has reductions run along memory, and shares long ones out where they would not fill the GPU.
void split_reductions(ir::Graph& graph, const Settings& settings);
/// Makes each output's kernel write to its destination, or else adds a copy.
void place_outputs(ir::Graph& graph, const Settings& settings);

/// Lets the new contents of an input go straight to its memory, where nothing needs the old ones.
void overwrite_inputs(ir::Graph& graph, const Settings& settings);

/// Turns a Map that joins tensors into a Concat, where their kernels can then write in place.
void find_concats(ir::Graph& graph, const Settings& settings);
/// Gives each ir::Part a kernel that writes it into its whole: its source's, or else a copy.
void place_parts(ir::Graph& graph);
/// Where a kernel would need too many bindings for the caller's tensors, copies them to the arena.
void gather_ports(ir::Graph& graph, const Settings& settings);

// What several passes, and the placing of weights, agree on.

/// Nothing unless the expression is a float32 that reads only values with Value::bounds.
std::optional<ir::Bounds> bounds_of(const ir::Graph& graph, const ir::Expr& expr);

/// Whether the value's kernel writes whole texels along its innermost axis.
bool writes_texels(const ir::Value& value);

/// The highest fill of a mask that no product of a query and a key makes up for.
double highest_fill(const ir::Attention& attention);
/// Whether only Pumice's kernels read it, some in each call, and none overwrites it.
bool can_choose_storage(const ir::Graph& graph, ir::ValueId id,
                        const std::vector<ir::ValueId>& users);

/// The rows of a block of group_experts, or 1 if the value is to stay as it is.
int64_t block_height(const ir::Value& value, const Settings& settings);

/// The most shares of split attention that a matvec joins in its prologue.
inline constexpr int64_t kFewSplits = 16;
/// A kernel that reads no more tensors than this can give each a binding on all but the least
/// devices.
inline constexpr int kFewSources = 12;

}  // namespace pumice::passes
