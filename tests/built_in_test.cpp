// What the grouped GEMM, the expert layer and attention do without a GPU.
#include <numbers>
#include <numeric>
#include <ranges>

#include "attention/order.hpp"
#include "family/sampler.hpp"
#include "ops/attention/variant.hpp"
#include "ops/grouped_gemm/gate.hpp"
#include "select/prepared_table.hpp"
#include "support/support.hpp"
#include "wavetune/attention.hpp"
#include "wavetune/gemm.hpp"
#include "wavetune/grouped_gemm.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

alignas(16) std::array<std::int32_t, 8> memory{};

/// A call with `valid` arguments, changed.
template <typename Arguments, typename Change>
auto call(void (*op)(const Arguments&, Stream), Arguments valid, const Change& change) {
  change(valid);
  return [=] { op(valid, nullptr); };
}

TEST(GroupedGemm, RefusesBadArgumentsBeforeTouchingTheGpu) {
  void* const data = memory.data();
  const auto with = [&](const auto& change) {
    return call(grouped_gemm, {data, data, data, memory.data(), 4, 9, 16, 16}, change);
  };
  EXPECT_THAT(with([](auto& x) { x.experts = 1025; }), rejects("experts must be from 1 to 1024"));
  EXPECT_THAT(with([](auto& x) { x.k = 12; }), rejects("k must be a multiple of 8"));
  EXPECT_THAT(with([](auto& x) { x.ends = nullptr; }), rejects("ends is null"));
  EXPECT_THAT(with([](auto& x) { x.ldb = 8; }), rejects("ldb must be"));
  EXPECT_THAT(with([](auto& x) { x.rows = x.n = 1 << 30; }), rejects("too many for one call"));
  EXPECT_THAT(with([](auto& x) { x.k = x.n = 1 << 30; }), rejects("fewer than 2^39"));
  EXPECT_THAT(with([](auto& x) { x.expected_rows = memory; }), rejects("8 values for 4 experts"));
  EXPECT_THAT(with([](auto& x) { x.type = DataType::fp32; }), rejects("bf16 or fp16"));
  EXPECT_NO_THROW(grouped_gemm({.experts = 4, .n = 8, .k = 8}));
}

TEST(Moe, RefusesBadArgumentsBeforeTouchingTheGpu) {
  void* const data = memory.data();
  const MoeArguments valid{data, data, data, data, data, data, 100, 2, 8, 64, 32};
  const auto with = [&](const auto& change) { return call(moe, valid, change); };
  EXPECT_GE(moe_workspace_bytes(valid), 200 * (64 + 32) * 2);
  EXPECT_THAT(with([](auto&) {}), rejects("the workspace has 0 bytes and needs"));
  EXPECT_THAT(with([](auto& x) { x.width = 4; }), rejects("width must be a multiple of 8"));
  EXPECT_THAT(with([](auto& x) { x.tokens = INT64_MAX; }), rejects("tokens must be from 0 to"));
  EXPECT_THAT(with([](auto& x) { x.id_bytes = 2; }), rejects("4 or 8"));
  EXPECT_THAT(with([](auto& x) { x.weights_type = DataType::fp16; }), rejects("fp32 or bf16"));
  EXPECT_THAT(with([](auto& x) { x.gate.limit = 0; }), rejects("limit must be above 0"));
  EXPECT_THAT(with([](auto& x) { x.gate = {Gate::Activation::gelu, 2}; }),
              rejects("only with silu"));
  EXPECT_THAT(with([](auto& x) { x.gate.up_shift = NAN; }), rejects("up_shift must be finite"));
  EXPECT_NO_THROW(with([](auto& x) { x.tokens = 0; })());
}

TEST(Fp8, RefusesBadArgumentsBeforeTouchingTheGpu) {
  using enum Scales::Per;
  void* const data = memory.data();
  const float one = 1;
  const auto product = [&](const auto& change) {
    return call(gemm,
                {.a = data, .b = data, .c = data, .m = 1, .n = 8, .k = 16, .b_scales = {&one}},
                change);
  };
  EXPECT_THAT(product([](auto&) {}), rejects("see gemm_workspace_bytes"));
  EXPECT_THAT(product([](auto& x) { x.k = 24; }), rejects("in FP8, k must be a multiple of 16"));
  EXPECT_THAT(product([](auto& x) { x.type = DataType::fp8; }), rejects("the weights' scales"));
  EXPECT_THAT(product([&](auto& x) { x.b_scales = {&one, row, 2}; }), rejects("must be packed"));
  EXPECT_THAT(product([](auto& x) { x.b_scales.row_stride = -1; }), rejects("strides of b_scales"));
  EXPECT_THAT(product([](auto& x) { x.a_quantization.done = true; }), rejects("needs scales"));
  EXPECT_THAT(product([&](auto& x) { x.a_quantization = {{&one}}; }), rejects("finds the scales"));
  EXPECT_THAT(product([](auto& x) { std::swap(x.b_scales, x.a_quantization.scales); }),
              rejects("b_scales is null"));

  EXPECT_THAT(call(grouped_gemm, {data, data, data, memory.data(), 4, 9, 16, 16},
                   [&](auto& x) { x.b_scales = {&one}; }),
              rejects("a_scales is null"));
  EXPECT_THAT([&] { quantize({data, data, 1, 16}); }, rejects("scales is null"));

  const auto layer = [&](const auto& change) {
    MoeArguments valid{data, data, data, data, data, data, 100, 2, 8, 64, 32};
    valid.workspace = data;
    valid.workspace_bytes = 1 << 30;
    valid.gate_up_scales = valid.down_scales = {&one};
    return call(moe, valid, change);
  };
  EXPECT_THAT(layer([](auto& x) { x.width = 24; }), rejects("in FP8, width must be"));
  EXPECT_THAT(layer([](auto& x) { x.down_scales = {}; }), rejects("down_scales is null"));
  EXPECT_THAT(layer([](auto& x) { x.gate_up_scales = {}; }), rejects("gate_up_scales is null"));
  EXPECT_THAT(layer([](auto& x) { x.gated_quantization.done = true; }), rejects("cannot be done"));
  EXPECT_THAT(layer([&](auto& x) {
                x.gate_up_scales = x.down_scales = {};
                x.gated_quantization = {{&one, tensor}};
              }),
              rejects("gate_up_scales is null"));
}

TEST(Moe, TheKernelsPolynomialsGiveBothGelus) {
  const auto activated = [](Gate::Activation activation, double g) {
    const grouped_kernel::Gate gate = gate_for_kernel({activation});
    const double square = std::min<double>(g * g, grouped_kernel::Gate::kLargestSquare);
    double slope = 0;
    for (const double term : std::views::reverse(gate.terms)) slope = slope * square + term;
    return g / (1 + std::exp(-g * slope));
  };
  for (int step = -4000; step <= 4000; ++step) {
    const double g = step / 100.0;
    const double z = std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g);
    ASSERT_NEAR(activated(Gate::Activation::gelu, g), g * std::erfc(-g / std::numbers::sqrt2) / 2,
                7e-6);
    ASSERT_NEAR(activated(Gate::Activation::gelu_tanh, g), g * (1 + std::tanh(z)) / 2, 1e-7);
  }
}

TEST(Attention, RefusesBadArgumentsBeforeTouchingTheGpu) {
  void* const data = memory.data();
  const auto with = [&](const auto& change) {
    return call(attention, {data, data, data, data, 2, 8, 2, 5, 7, 64}, change);
  };
  EXPECT_THAT(with([](auto& x) { x.head_dim = 96; }), rejects("head_dim must be 64 or 128"));
  EXPECT_THAT(with([](auto& x) { x.kv_heads = 3; }), rejects("multiple of kv_heads"));
  EXPECT_THAT(with([](auto& x) { x.scale = -1; }), rejects("scale must be above 0"));
  EXPECT_THAT(with([](auto& x) { x.k_strides = {8, 4, 64}; }), rejects("strides of k must be"));
  EXPECT_THAT(with([](auto& x) { x.v_strides = {8, 0, 64}; }), rejects("only the batch's"));
  EXPECT_THAT(with([](auto& x) { x.out_strides = {0, 64, 512}; }), rejects("where each sequence"));
  EXPECT_THAT(with([](auto& x) { x.keys.end = memory.data(); }), rejects("both begin and end"));
  EXPECT_THAT(with([](auto& x) { x.batch = x.q_len = 1 << 30; }), rejects("split the batch"));
  EXPECT_THAT(with([](auto& x) { x.type = DataType::fp32; }), rejects("bf16 or fp16"));
  EXPECT_NO_THROW(with([](auto& x) { x.q_len = 0; })());
}

TEST(TileOrder, DealsEveryTileOnceAndBalancesACausalMask) {
  Random random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const auto pack_tiles = static_cast<int>(random.log_uniform(1, 130));
    const int tiles = pack_tiles * static_cast<int>(random.log_uniform(1, 100));
    const attention_kernel::TileOrder order{tiles, pack_tiles, std::min(tiles, 132), trial % 4 > 0};
    std::vector<int> dealt(tiles);
    std::vector<int> steps(order.blocks);
    for (int block = 0; block < order.blocks; ++block) {
      for (int turn = 0, tile = 0; (tile = order.tile(block, turn)) >= 0; ++turn) {
        ++dealt.at(tile);
        steps[block] += tile % pack_tiles + 1;
      }
    }
    ASSERT_EQ(std::ranges::count(dealt, 1), tiles) << tiles << " in packs of " << pack_tiles;
    const double mean = std::reduce(steps.begin(), steps.end()) / static_cast<double>(order.blocks);
    if (order.uneven) {
      EXPECT_LE(std::ranges::max(steps), std::max<double>(pack_tiles, mean + 0.2 * pack_tiles) + 1);
    }
  }
}

TEST(DefaultRules, FollowTheirSources) {
  const Device device = named_device("h100");
  const auto tile = [&](const char* name, const Shape& shape) {
    const Op& op = *find_op(name);
    const Config config = op.default_config(op.target(device, {{"head_dim", shape[5]}}), shape);
    return std::tuple(config.at("block_m"), config.at("block_n"), config.value_or("split_k", 1));
  };
  // Eight experts stand for a top-k of 2.
  EXPECT_EQ(tile("grouped_gemm", {64, 0, 0, 0, 0, 0, 0, 0, 8, 8}), std::tuple(16, 64, 1));
  EXPECT_EQ(tile("grouped_gemm", {130, 0, 0, 0, 0, 0, 0, 0, 8, 8}), std::tuple(32, 128, 1));
  EXPECT_EQ(tile("grouped_gemm", {1026, 0, 0, 0, 0, 0, 0, 0, 8, 8}), std::tuple(128, 128, 1));
  EXPECT_EQ(tile("attention", {1, 32, 8, 4096, 4096, 128, 1}), std::tuple(128, 128, 1));
  EXPECT_EQ(tile("attention", {1, 32, 8, 4096, 4096, 128, 0}), std::tuple(128, 176, 1));
  EXPECT_EQ(tile("attention", {1, 32, 8, 1, 512, 64, 1}), std::tuple(192, 128, 1));
  // 32 tiles fill the GPU best in 4 parts, and 3 would not come within 85% of that.
  EXPECT_EQ(tile("attention", {4, 32, 8, 1, 8192, 128, 1}), std::tuple(128, 128, 4));
}

TEST(PackedHeads, TheModelCountsTheTilesThatTheKernelRuns) {
  const Family family = Family::attention();
  const Tiling tiling(family, AttentionVariant().config());
  const auto blocks = [&](std::int64_t heads, std::int64_t queries) {
    return extent_of(family, tiling, Shape{3, heads, 2, queries, 4096, 128, 1}).blocks;
  };
  EXPECT_EQ(blocks(16, 16), 6);
  EXPECT_EQ(blocks(16, 17), 12);
  // 18 tokens of 7 heads fit a tile; 34 heads pack in twos.
  EXPECT_EQ(blocks(14, 1260), 6 * 70);
  EXPECT_EQ(blocks(68, 64), 6 * 17);

  core::Band band;
  const Tiling narrow(family, AttentionVariant{.pack_heads = 3}.config());
  band.add(0, tiling.tile(), {132, 1, {}});
  band.add(1, narrow.tile(), {132, 1, {}});
  ShapeSampler sampler(find_op("attention")->family({{"head_dim", 128}}), 1);
  for (int i = 0; i < 500; ++i) {
    const Shape s = sampler.anywhere();
    const core::Demand<float, core::Attention> demand(band,
                                                      {s[0], s[1], s[2], s[3], s[4], s[5], s[6]});
    EXPECT_EQ(demand.at(1).blocks, extent_of(family, narrow, s).blocks);
    EXPECT_EQ(demand.at(0).blocks, extent_of(family, tiling, s).blocks)
        << describe_shape(family, s);
  }
}

TEST(PackedHeads, EveryVectorWidthPicksAlike) {
  const Selector shipped = Selector::load(source_file("tables/attention-h100.json"));
  for (const Deciders& deciders : usable_deciders()) {
    const PreparedTable prepared(table_of(shipped), deciders);
    ShapeSampler sampler(shipped.family(), 1);
    for (int i = 0; i < 2000; ++i) {
      const Shape shape = sampler.anywhere();
      ASSERT_EQ(prepared.pick(shape).config, shipped.select(shape).config);
    }
  }
}

TEST(RoutingSkew, SetsHowUnevenTheSampledExpertsAre) {
  Family family = Family::grouped_gemm();
  family.dimensions[0] = {"experts", 64, 64, 1};
  family.dimensions[1] = {"rows", 64000, 64000, 1};
  const auto busiest = [&](double skew) {
    const Shape shape = ShapeSampler(family, 1, skew).anywhere();
    return *std::max_element(shape.begin(), shape.end() - 2);
  };
  EXPECT_LT(busiest(0), 1020);
  EXPECT_GT(busiest(2), 5000);
}

}  // namespace
}  // namespace wavetune::test
