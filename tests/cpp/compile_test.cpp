// The verifier, and what the driver does between the passes.
#include "compile/recipes.h"
#include "small_ir.h"
#include "tensors.h"

namespace pumice::testing {
namespace {

using ir::Graph;
using ir::Property;

class Verifier : public SmallIr {
 protected:
  /// Changes the first value of a kind, in a graph that was sound.
  template <typename Kind, typename Change>
  void expect_fault(const ops::Tensor& output, const Change& change, const char* rule) {
    Graph graph = after(passes::note_operand_dtypes, {output});
    ir::Value& value = *std::ranges::find_if(graph.values, &ir::Value::is<Kind>);
    change(value, std::get<Kind>(value.primitive));
    expect_error([&] { ir::verify(graph, "a change"); }, rule);
  }
};

TEST_F(Verifier, KnowsTheRulesOfEachPrimitive) {
  const ops::Tensor x = input({4, 8});
  const ops::Tensor y = linear(x, 6);
  expect_fault<ir::Map>(
      relu(x), [](auto&, auto& map) { map.body = ir::result(DType::Float32); }, "no result");
  expect_fault<ir::Matmul>(
      y, [](auto&, auto& matmul) { std::swap(matmul.a, matmul.b); }, "all columns");
  expect_fault<ir::Matmul>(y, [](auto&, auto& matmul) { matmul.paired_b = matmul.b; }, "one row");
  expect_fault<ir::Matmul>(
      y, [](auto&, auto& matmul) { matmul.epilogue = ir::second_result(); }, "second result");
  expect_fault<ir::Attention>(
      attend(x, x, x), [](auto&, auto& op) { op.key = op.query; }, "all rows");
  expect_fault<ir::Attention>(
      attend(x, x, x), [](auto&, auto& op) { op.new_key = op.key; }, "its position");
  expect_fault<ir::Scan>(
      call("cumsum.default", {x, Index(1)}), [](auto&, auto& scan) { scan.axis = 2; }, "an axis");
  expect_fault<ir::Sort>(
      call("argsort.default", {x}), [](auto&, auto& sort) { sort.run = 4; }, "the runs");
  expect_fault<ir::Scatter>(
      written_cache(input({1, 8}), 4), [](auto&, auto& op) { op.target.pop_back(); }, "each axis");
  expect_fault<ir::Input>(
      x, [](auto& value, auto&) { value.role = ir::Role::Constant; }, "an activation");
}

TEST_F(Verifier, ChecksWhatAPassClaimsToLeave) {
  settings_.half_storage = true;
  settings_.textures = true;
  settings_.weight_format = &ir::quant_format("int8");
  const ops::Tensor y = linear(relu(mul(linear(ops::clone(input({16, 32})), 8), weight({8}))), 8);
  const auto expect_lacking = [&](compile::PassFunction last, std::uint32_t property,
                                  const char* rule) {
    Graph graph = after(last, {y});
    EXPECT_EQ(graph.properties & property, 0) << rule;
    graph.properties |= property;
    expect_error([&] { ir::verify(graph, "a claim"); }, rule);
  };
  expect_lacking(passes::note_operand_dtypes, Property::ViewsInlined, "views are inlined");
  expect_lacking(passes::inline_views, Property::ConstantsMarked, "constants are marked");
  expect_lacking(passes::fuse_epilogues, Property::BareMatmuls, "no matmul has an epilogue");
  expect_lacking(passes::limit_keys, Property::BoundsKnown, "have bounds");
  expect_lacking(passes::store_as_half, Property::NativeDtypes, "in their dtype");
  expect_lacking(passes::store_as_half, Property::DecodedInLoads, "decode quantized");
  expect_lacking(passes::use_textures, Property::InBuffers, "in buffers");
  expect_lacking(passes::use_textures, Property::StoredAsInFile, "as in the file");
  expect_lacking(passes::repack_weights, Property::WeightsResident, "are resident");
}

using Setups = SmallIr;

TEST_F(Setups, HoldAWeightOfTwoStagesOnce) {
  const ops::Tensor w = weight({64, 64});
  const ops::Tensor first = call("linear.default", {input({4, 64}), w});
  const ops::Tensor rows = ops::select(call("nonzero.default", {ops::select(first, 1, 0)}), 1, 0);
  const ops::Tensor picked = call("index_select.default", {first, Index(0), rows});
  for (const char* format : {"int4", "int8"}) {
    settings_.weight_format = &ir::quant_format(format);
    const compile::Module module = compiled({call("linear.default", {picked, w})});
    EXPECT_GE(module.models[0].stages.size(), 2);
    EXPECT_EQ(module.setup.regions.size(), 2);  // Its words and its parameters.
  }
}

TEST_F(Setups, BundleWeightsOnlyWhereBindingsAreFew) {
  const ops::Tensor y = call("linear.default", {input({4, 8}), weight({8, 8}), weight({8})});
  EXPECT_EQ(compiled({y}).setup.regions.size(), 2);
  settings_.caps = {};
  EXPECT_EQ(compiled({y}).setup.regions.size(), 1);
}

TEST_F(Setups, KeepApartConstantsThatAreScatteredIntoEqualBases) {
  const auto marked = [&](int64_t position) {
    const ops::Tensor zeros =
        ops::full(builder(), {8}, DType::Float32, {builder(), ir::boolean(false)});
    ops::select(zeros, 0, position).assign({builder(), ir::constant(1, DType::Float32)});
    return zeros;
  };
  const Graph graph = compiled({mul(mul(input({8}), marked(1)), marked(2))}).setup.graph;
  EXPECT_NE(graph.memory_owner(graph.outputs.at(0)), graph.memory_owner(graph.outputs.at(1)));
}

TEST_F(Setups, HaveRecipesThatTellPackingsApartAndNothingElse) {
  const auto recipe = [&](const ops::Tensor& output) {
    const Graph graph = compiled({output}).setup.graph;
    return compile::Recipes(graph).keys([](ir::ValueId) { return ""; }).at(graph.outputs.back());
  };
  const auto packed = [&](int64_t rows) {
    return call("mm.default", {input({rows, 32}), weight({32, 16})});
  };
  const std::string plain = recipe(packed(4));
  EXPECT_EQ(recipe(packed(9)), plain);
  EXPECT_NE(recipe(linear(input({4, 32}), 16)), plain);
  settings_.half_storage = true;
  EXPECT_NE(recipe(packed(4)), plain);
  settings_.weight_format = &ir::quant_format("int4");
  EXPECT_EQ(recipe(packed(4)), recipe(packed(9)));
}

}  // namespace
}  // namespace pumice::testing
