// Each pass on a few values, and on a look-alike that it must leave alone.
#include "small_ir.h"

namespace pumice::testing {
namespace {

using ir::Attention;
using ir::Graph;
using ir::Map;
using ir::Matmul;
using ir::Value;

using Passes = SmallIr;

int constants(const Graph& graph) {
  return static_cast<int>(std::ranges::count_if(all<Map>(graph), &Value::is_constant));
}

int quantized(const Graph& graph) {
  return static_cast<int>(
      std::ranges::count_if(graph.values, [](const Value& x) { return x.quantized.has_value(); }));
}

TEST_F(Passes, UpdateInPlaceScattersIntoState) {
  const Graph graph = after(passes::inline_views, {relu(written_cache(input({1, 8}), 4))});
  EXPECT_TRUE(graph[all<ir::Scatter>(graph).at(0).overwrites.value()].is_state());
  EXPECT_TRUE(graph[graph.updates.at(0)].is<ir::Scatter>());
}

TEST_F(Passes, UpdateInPlaceKeepsOldContentsThatAreRead) {
  ops::Tensor old;
  const ops::Tensor cache =
      written_cache(input({1, 8}), 4, [&](const ops::Tensor& x) { old = relu(x); });
  const Graph graph = after(passes::inline_views, {mul(cache, old)});
  EXPECT_FALSE(graph[all<ir::Scatter>(graph).at(0).overwrites.value()].is_state());
}

TEST_F(Passes, NoteOperandDtypesOutlastsAnEpilogue) {
  const ops::Tensor x = input({4, 8}, DType::Float16);
  const ops::Tensor y = ops::convert(call("linear.default", {x, x}), DType::Float32);
  const Graph graph = after(passes::fuse_epilogues, {y});
  EXPECT_EQ(only<Matmul>(graph).precision.dtype, DType::Float16);
  EXPECT_EQ(all<Matmul>(graph)[0].dtype, DType::Float32);
}

TEST_F(Passes, InlineViewsDropsCopiesButNotLookups) {
  const ops::Tensor x = input({4, 8});
  EXPECT_EQ(
      how_many<Map>(after(passes::inline_views, {ops::clone(ops::clone(ops::transpose(x, 0, 1)))})),
      1);
  const ops::Tensor rows = call("index_select.default", {x, Index(0), input({3}, DType::Int64)});
  EXPECT_EQ(how_many<Map>(after(passes::inline_views, {rows})), 2);
}

TEST_F(Passes, MarkConstantsStopsAtInputsAndDynamicShapes) {
  const ops::Tensor w = relu(weight({1, 8}));
  EXPECT_EQ(constants(after(passes::mark_constants, {mul(w, input({1, 8}))})), 1);
  const ops::Tensor wide = ops::expand(w, {builder().new_symbol({1, 9}), 8});
  EXPECT_EQ(constants(after(passes::mark_constants, {relu(wide)})), 1);
}

TEST_F(Passes, SplitTransformsOnlyWhereAWorkgroupIsTooSmall) {
  const auto transforms = [&](int64_t length) {
    const ops::Tensor spectrum = call("fft_fft.default", {input({2, length})});
    return how_many<ir::Fourier>(in_class({spectrum.pairs()}));
  };
  EXPECT_EQ(transforms(4096), 1);
  EXPECT_EQ(transforms(1 << 20), 2);
}

TEST_F(Passes, QuantizeWeightsTakesLinearLayersAndEmbeddings) {
  settings_.weight_format = &ir::quant_format("int4");
  const ops::Tensor ids = input({3}, DType::Int64);
  builder().set_origin("aten.conv2d.default, but only by its text");
  const ops::Tensor y = linear(call("embedding.default", {weight({10, 64}), ids}), 32);
  EXPECT_EQ(quantized(after(passes::quantize_weights, {y})), 2);
}

TEST_F(Passes, QuantizeWeightsLeavesConvolutionsAndOtherTables) {
  settings_.weight_format = &ir::quant_format("int8");
  builder().set_origin("aten.embedding.default, but only by its text");
  const ops::Tensor rows =
      call("index_select.default", {weight({10, 64}), Index(0), input({3}, DType::Int64)});
  const ops::Tensor y =
      call("conv1d.default", {input({1, 64, 9}), ops::unsqueeze(weight({32, 64}), 2)});
  EXPECT_EQ(quantized(after(passes::quantize_weights, {rows, y})), 0);
}

TEST_F(Passes, FoldQuantizationMultipliesInt8OnlyWithOneScaleAlongK) {
  const auto real = [&](const ops::Tensor& x, const ops::Item& scale) {
    return mul(ops::convert(x, DType::Float32), scale);
  };
  const auto is_integer = [&](const ops::Tensor& scales) {
    const ops::Tensor y = call("linear.default", {real(input({4, 32}, DType::Int8), 0.5),
                                                  real(weight({16, 32}, DType::Int8), scales)});
    const Graph graph = after(passes::fold_quantization, {y});
    return ir::is_integer_matmul(graph, all<Matmul>(graph).at(0));
  };
  EXPECT_TRUE(is_integer(weight({16, 1})));
  EXPECT_FALSE(is_integer(weight({1, 32})));
}

TEST_F(Passes, FoldQuantizationKeepsWeightsInTheFewestBits) {
  for (const auto& [fill, format] :
       {std::pair('\x07', "symmetric4"), std::pair('\x08', "symmetric8")}) {
    const ops::Tensor w =
        mul(ops::convert(weight({16, 32}, DType::Int8, fill), DType::Float32), weight({16, 1}));
    const Graph graph =
        after(passes::fold_quantization, {call("linear.default", {input({4, 32}), w})});
    EXPECT_EQ(graph[only<Matmul>(graph).b->value].quantized.value().format->name, format);
  }
}

TEST_F(Passes, FuseElementwiseJoinsChainsButNotBroadcasts) {
  const ops::Tensor row = relu(input({8}));
  EXPECT_EQ(how_many<Map>(after(passes::fuse_elementwise, {mul(relu(row), 2.0)})), 1);
  EXPECT_EQ(how_many<Map>(after(passes::fuse_elementwise, {mul(input({5, 8}), row)})), 2);
}

TEST_F(Passes, FuseEpiloguesGoesThroughATransposeButNotPastASecondReader) {
  const ops::Tensor y = linear(input({4, 8}), 6);
  const Graph fused = after(passes::fuse_epilogues, {relu(ops::transpose(y, 0, 1))});
  EXPECT_EQ(how_many<Map>(fused), 0);
  EXPECT_EQ(all<Matmul>(fused).at(0).layout.order, (std::vector{1, 0}));
  EXPECT_EQ(only<Matmul>(after(passes::fuse_epilogues, {relu(y), mul(y, 2.0)})).epilogue->op,
            ir::Op::Result);
}

TEST_F(Passes, RecogniseAttentionNeedsTheSoftmaxAlongTheKeys) {
  const auto spelled_out = [&](int axis) {
    const ops::Tensor scores = call("linear.default", {input({16, 8}), input({16, 8})});
    const ops::Tensor y =
        call("mm.default", {call("softmax.int", {scores, Index(axis)}), input({16, 8})});
    return after(passes::recognise_attention, {y});
  };
  EXPECT_EQ(how_many<Attention>(spelled_out(1)), 1);
  EXPECT_EQ(how_many<Matmul>(spelled_out(1)), 0);
  EXPECT_EQ(how_many<Attention>(spelled_out(0)), 0);
}

TEST_F(Passes, GroupQueriesNeedsKeysAndValuesInCommon) {
  const auto repeated = [&] {
    return ops::reshape(ops::expand(input({2, 1, 9, 8}), {2, 3, 9, 8}), {6, 9, 8});
  };
  const auto rank_with = [&](const ops::Tensor& values) {
    const Graph graph =
        after(passes::group_queries, {attend(input({6, 5, 8}), repeated(), values)});
    return all<Attention>(graph).at(0).rank();
  };
  EXPECT_EQ(rank_with(repeated()), rank_with(input({6, 9, 8})) + 1);
}

TEST_F(Passes, LimitKeysTrustsOnlyAFillThatNoScoreMakesUpFor) {
  const auto is_limited = [&](double fill) {
    const ops::Tensor mask = builder().map({9, 9}, DType::Float32, [&](const ir::Coords& at) {
      return where(ir::from_index(at[1]) <= ir::from_index(at[0]), ir::constant(0, DType::Float32),
                   ir::constant(fill, DType::Float32));
    });
    const ops::Tensor x = input({9, 8});
    const ops::Tensor y = call("scaled_dot_product_attention.default", {x, x, x, mask});
    return !only<Attention>(after(passes::limit_keys, {y})).key_limit.is(9);
  };
  EXPECT_TRUE(is_limited(-HUGE_VAL));
  EXPECT_FALSE(is_limited(-1e9));
}

TEST_F(Passes, BoundConstantsReadsLargeMatricesOnlyForFloat16) {
  const ops::Tensor y = mul(linear(input({4, 512}), 512), weight({512}, DType::Float32, '\x40'));
  const auto bounds_of_rank = [&](int rank) {
    const auto stored = all<ir::Stored>(after(passes::bound_constants, {y}));
    return std::ranges::find(stored, rank, &Value::rank)->bounds;
  };
  EXPECT_FALSE(bounds_of_rank(2));
  EXPECT_NEAR(bounds_of_rank(1).value().hi, 3.0039, 1e-4);
  settings_.half_storage = true;
  EXPECT_TRUE(bounds_of_rank(2));
}

TEST_F(Passes, MergeMatmulsNeedsOneInputAndConstantWeights) {
  const ops::Tensor x = input({4, 8});
  const auto beside = [&](const ops::Tensor& other) {
    const ops::Tensor y = call("mm.default", {ops::transpose(linear(x, 8), 0, 1), other});
    return how_many<Matmul>(after(passes::merge_matmuls, {y}));
  };
  EXPECT_EQ(beside(linear(x, 16)), 2);
  EXPECT_EQ(beside(linear(input({4, 8}), 16)), 3);
  EXPECT_EQ(beside(call("linear.default", {x, input({16, 8})})), 3);
}

TEST_F(Passes, FuseProducersRepeatsNoCostlyWork) {
  const auto maps_before_matmul = [&](const ops::Tensor& x) {
    return how_many<Map>(after(passes::fuse_producers, {linear(x, 8)}));
  };
  EXPECT_EQ(maps_before_matmul(relu(input({4, 8}))), 0);
  EXPECT_EQ(maps_before_matmul(call("tanh.default", {input({4, 8})})), 1);
}

TEST_F(Passes, PackWeightsPutsKInnermostAndTakesAScaleByColumn) {
  const ops::Tensor x = input({4, 8});
  EXPECT_EQ(constants(after(passes::pack_weights, {linear(x, 16)})), 0);
  EXPECT_EQ(constants(after(passes::pack_weights, {call("mm.default", {x, weight({8, 16})})})), 1);
  const auto takes = [&](const ops::Tensor& scale) {
    return only<Matmul>(after(passes::pack_weights, {mul(linear(x, 16), scale)})).epilogue->op ==
           ir::Op::Result;
  };
  EXPECT_TRUE(takes(weight({16})));
  EXPECT_FALSE(takes(weight({4, 1})));
}

TEST_F(Passes, ChooseLayoutsPutsChannelsLastButNotInAnInput) {
  const ops::Tensor x = call("tanh.default", {input({1, 8, 6, 6})});
  const Graph graph =
      after(passes::choose_layouts, {call("conv2d.default", {x, weight({4, 8, 3, 3})})});
  EXPECT_EQ(graph[ir::sources_of(only<Matmul>(graph).a).at(0)].layout.order.back(), 1);
  EXPECT_EQ(graph[graph.inputs[0]].layout.order.back(), 3);
}

TEST_F(Passes, StoreAsHalfSparesWhatAFunctionWouldMagnify) {
  settings_.half_storage = true;
  const auto stored_before = [&](const std::string& function) {
    const ops::Tensor y = linear(input({4, 16}), 16);
    const Graph graph = after(passes::store_as_half, {call(function, {y}), mul(y, 2.0)});
    return all<Matmul>(graph).at(0).stored;
  };
  EXPECT_EQ(stored_before("relu.default"), DType::Float16);
  EXPECT_EQ(stored_before("sin.default"), DType::Float32);
}

TEST_F(Passes, StoreAsHalfSparesStateThatOtherGraphsShare) {
  settings_.half_storage = true;
  const ops::Tensor y = relu(written_cache(linear(input({1, 16}), 16), 4));
  EXPECT_EQ(all<ir::Scatter>(after(passes::store_as_half, {y})).at(0).stored, DType::Float16);
  settings_.shares_state = true;
  EXPECT_EQ(all<ir::Scatter>(after(passes::store_as_half, {y})).at(0).stored, DType::Float32);
}

TEST_F(Passes, DecodeInKernelsLeavesNoMatrixOfFloats) {
  settings_.weight_format = &ir::quant_format("int4");
  const Graph graph = after(passes::decode_in_kernels, {linear(input({4, 64}), 8)});
  EXPECT_EQ(ir::quantized_bits(only<Matmul>(graph).b), 4);
  EXPECT_EQ(quantized(graph), 0);
}

TEST_F(Passes, UseTexturesLeavesInputsAndOutputsInBuffers) {
  settings_.textures = true;
  const Graph graph = after(passes::use_textures, {linear(linear(input({16, 8}), 8), 8)});
  EXPECT_TRUE(all<Matmul>(graph).at(0).layout.is_texture());
  EXPECT_FALSE(graph[graph.inputs[0]].layout.is_texture());
  EXPECT_FALSE(graph[graph.outputs[0]].layout.is_texture());
}

TEST_F(Passes, RepackWeightsCopiesOnlyWhatDiffersFromTheFile) {
  const ops::Tensor y = linear(input({4, 16}), 16);
  EXPECT_EQ(constants(after(passes::repack_weights, {y})), 0);
  settings_.half_storage = true;
  const Graph graph = after(passes::repack_weights, {y});
  EXPECT_EQ(all<Map>(graph).at(0).stored, DType::Float16);
  EXPECT_EQ(all<ir::Stored>(graph).at(0).stored, DType::Float32);
}

TEST_F(Passes, FixSymbolsPutsInOnlyASizeOfOne) {
  const ops::Tensor y = linear(input({builder().new_symbol({1, 64}), 8}), 8);
  EXPECT_TRUE(ir::is_matvec(all<Matmul>(in_class({y}, {{1, 1}})).at(0)));
  EXPECT_TRUE(ir::has_symbols(all<Matmul>(in_class({y}, {{2, 2}})).at(0)));
}

TEST_F(Passes, SplitAttentionOnlyWhereTheGpuWouldBeIdle) {
  const auto with_queries = [&](int64_t queries) {
    return in_class({attend(input({2, queries, 8}), input({2, 512, 8}), input({2, 512, 8}))});
  };
  EXPECT_EQ(only<Attention>(with_queries(1)).splits, 8);
  EXPECT_EQ(all<ir::SideOutput>(with_queries(1)).at(0).numel(), Index(2 * 8 * 2));
  EXPECT_EQ(only<Attention>(with_queries(1024)).splits, 1);
}

TEST_F(Passes, ForwardNewKeysOnlyIfNothingElseReadsTheCache) {
  const ops::Tensor keys = written_cache(input({1, 8}), 16);
  const ops::Tensor values = written_cache(input({1, 8}), 16);
  const ops::Tensor y = attend(input({1, 8}), keys, values);
  EXPECT_TRUE(only<Attention>(in_class({y})).new_key);
  EXPECT_FALSE(only<Attention>(in_class({y, relu(keys)})).new_key);
}

TEST_F(Passes, PairMatvecsNeedsOneRowAndOneVector) {
  const auto matmuls = [&](const ops::Tensor& x, const ops::Tensor& other) {
    return how_many<Matmul>(in_class({mul(relu(linear(x, 16)), linear(other, 16))}));
  };
  const ops::Tensor row = input({1, 8});
  const ops::Tensor rows = input({2, 8});
  EXPECT_EQ(matmuls(row, row), 1);
  EXPECT_EQ(matmuls(row, input({1, 8})), 2);
  EXPECT_EQ(matmuls(rows, rows), 2);
}

TEST_F(Passes, AddProloguesOnlyToOneRow) {
  const auto has_prologue = [&](int64_t rows) {
    const ops::Tensor x = call("rms_norm.default", {input({rows, 128}), ops::List{Index(128)}});
    return only<Matmul>(in_class({linear(x, 16)})).a->has_reduction;
  };
  EXPECT_TRUE(has_prologue(1));
  EXPECT_FALSE(has_prologue(2));
}

TEST_F(Passes, PlaceOutputsOverwritesOnlyWhatEachElementReadsItself) {
  settings_.in_place = true;
  const ops::Tensor x = input({4, 4});
  x.assign(relu(x));
  EXPECT_EQ(how_many<Map>(in_class({})), 1);
  x.assign(ops::transpose(x, 0, 1));
  EXPECT_EQ(how_many<Map>(in_class({})), 2);
}

TEST_F(Passes, GatherPortsOnlyWhereBindingsRunOut) {
  settings_.in_place = true;
  const ops::Tensor y = mul(mul(input({8}), input({8})), mul(input({8}), input({8})));
  EXPECT_EQ(how_many<Map>(in_class({y})), 1);
  settings_.caps = {};
  EXPECT_EQ(how_many<Map>(in_class({y})), 5);
}

}  // namespace
}  // namespace pumice::testing
