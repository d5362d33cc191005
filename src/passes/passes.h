// The passes that do not depend on the sizes of a call. Each leaves the graph compact.
#pragma once

#include "base/capabilities.h"
#include "ir/graph.h"

namespace pumice::passes {

struct Settings {
  Capabilities caps;
  bool half_storage = false;
  bool textures = false;
  bool fuse = true;
  bool constants = true;  ///< may be false only if no value is Stored
};

/// Runs them all, in this order, and verifies the graph after each if PUMICE_VERIFY is set.
void optimize(ir::Graph& graph, const Settings& settings);

/// Folds copies, views and fills into their readers.
void inline_views(ir::Graph& graph);

/// Finds the values that can be computed once, at load.
void mark_constants(ir::Graph& graph);

/// Joins chains of elementwise work.
void fuse_elementwise(ir::Graph& graph);

/// Moves elementwise work into the template or reduction that feeds it.
void fuse_epilogues(ir::Graph& graph);

/// Finds a product, a softmax and a product that together are attention.
void recognise_attention(ir::Graph& graph);

/// Joins the products of one input with several weights.
void merge_products(ir::Graph& graph);

/// Moves what is left into its one reader, where that repeats little work.
void fuse_producers(ir::Graph& graph);

/// Gives each constant factor of a contraction a dense copy, with the depth innermost and with
/// any scale by column, such as that of a batch norm, multiplied in.
void pack_factors(ir::Graph& graph);

/// Orders the axes of each tensor in memory.
void choose_layouts(ir::Graph& graph);

/// Stores weights and activations as float16.
void store_as_half(ir::Graph& graph);

/// Puts activations and weights into textures where the device and their kernels allow.
void use_textures(ir::Graph& graph, const Capabilities& caps);

/// Makes a copy, at load, of each weight whose bytes in the file are not what kernels want.
void repack_weights(ir::Graph& graph);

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
