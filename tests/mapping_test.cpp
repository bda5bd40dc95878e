#include <fmt/core.h>

#include "family/expression.hpp"
#include "family/sampler.hpp"
#include "select/predictor.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

std::pair<double, double> extent(const Family& family, const Config& config, const Shape& shape) {
  const core::Extent result = extent_of(family, Tiling(family, config), shape);
  return {result.blocks, result.loops};
}

Config tile() { return {{"block_m", 128}, {"block_n", 64}, {"block_k", 32}}; }

TEST(Mapping, GemmRoundsEachSideUp) {
  EXPECT_EQ(extent(Family::gemm(), tile(), {129, 640, 65}), std::pair(20.0, 3.0));
  EXPECT_EQ(extent(Family::gemm(), tile(), {0, 640, 64}).first, 0);
}

TEST(Mapping, SplitKTradesLoopsForBlocks) {
  Config split = tile();
  split.set("split_k", 4);
  EXPECT_EQ(extent(Family::gemm(), split, {128, 128, 1056}), std::pair(8.0, 9.0));
}

TEST(Mapping, GroupedGemmSumsOverExperts) {
  EXPECT_EQ(extent(Family::grouped_gemm(), tile(), {1, 0, 128, 129, 192, 64}),
            std::pair(12.0, 2.0));
}

TEST(Mapping, CausalLoopsAreTheMeanOverQueryTiles) {
  Random random(1);
  for (int i = 0; i < 500; ++i) {
    const auto m = 1 + static_cast<std::int64_t>(random.below(200));
    const auto n = 1 + static_cast<std::int64_t>(random.below(200));
    const auto queries = 1 + static_cast<std::int64_t>(random.below(3000));
    const auto keys = queries + static_cast<std::int64_t>(random.below(1000));
    double walked = 0;
    for (std::int64_t first = 0; first < queries; first += m) {
      walked += static_cast<double>(ceil_div(keys - queries + std::min(first + m, queries), n));
    }
    const auto tiles = static_cast<double>(ceil_div(queries, m));
    const Config config{{"block_m", m}, {"block_n", n}};
    ASSERT_EQ(extent(Family::attention(), config, {2, 8, 4, queries, keys, 128, 1}),
              std::pair(16 * tiles, walked / tiles));
    ASSERT_EQ(extent(Family::attention(), config, {2, 8, 4, queries, keys, 128, 0}).second,
              ceil_div(keys, n));
  }
}

TEST(Mapping, TheWaveModelCountsTheSameBlocksInFloats) {
  const Config config{{"block_m", 48}, {"block_n", 112}, {"block_k", 96}, {"split_k", 3}};
  for (const Family::Kind kind : kBuiltInFamilies) {
    const Family family = built_in_family(kind);
    const Predictor predictor(family, {Tiling(family, config)});
    ShapeSampler sampler(family, 1);
    for (int i = 0; i < 2000; ++i) {
      const Shape shape = sampler.anywhere();
      const core::Work<float> work = predictor.work(shape).front();
      const auto [blocks, loops] = extent(family, config, shape);
      ASSERT_EQ(work.blocks, blocks) << describe_shape(family, shape);
      ASSERT_NEAR(work.loops, loops, kind == Family::Kind::attention ? 0.5 : 0);
    }
  }
}

TEST(Mapping, MacroParametersAreThoseThatSetBlocksAndLoops) {
  Config config = tile();
  config.set("num_stages", 3);
  EXPECT_EQ(macro_of(Family::gemm(), config), tile());
  EXPECT_EQ(macro_of(toy_custom_recording().family, {{"rows", 1}, {"step", 2}, {"order", "x"}}),
            (Config{{"rows", 1}, {"step", 2}}));
}

TEST(Mapping, NamesAMissingOrBadTileParameter) {
  EXPECT_THAT([] { Tiling(Family::gemm(), {{"block_m", 1}, {"block_n", 1}}); }, rejects("block_k"));
  EXPECT_THAT([] { Tiling(Family::attention(), {{"block_m", 0}, {"block_n", 1}}); },
              rejects("block_m must be from 1"));
}

std::int64_t value_of(const std::string& text, std::int64_t x = 10) {
  const auto steps =
      Expression(text).bind(std::array{Dimension{"x"}}, {{"tile", 4}, {"mode", "a"}});
  return core::evaluate(steps.data(), steps.size(), &x);
}

TEST(Expression, FollowsPrecedenceAndRoundsDown) {
  EXPECT_EQ(value_of("2 + x * 3 - 4 / 2"), 30);
  EXPECT_EQ(value_of("100 - x - 5"), 85);
  EXPECT_EQ(value_of("cdiv(x, tile) * (x // tile) + x % tile"), 8);
  EXPECT_EQ(value_of("min(x, tile) + max(x, 2 * (tile + 3))"), 18);
  EXPECT_EQ(value_of("(0 - x) / tile + 5"), 2);
}

TEST(Expression, HasNoValueOnOverflowOrDivisionByZero) {
  EXPECT_EQ(value_of("x * x", INT64_MAX), -1);
  EXPECT_EQ(value_of("1 / (x - 10)"), -1);
  EXPECT_EQ(value_of("cdiv(x, 2)", INT64_MAX), std::int64_t{1} << 62);
}

TEST(Expression, SaysWhereItIsWrong) {
  EXPECT_THAT([] { value_of("x + * 2"); }, rejects("character 5"));
  EXPECT_THAT([] { value_of("cdiv(x 2)"); }, rejects("expected \",\""));
  EXPECT_THAT([] { value_of("pow(x, 2)"); }, rejects("calls \"pow\""));
  EXPECT_THAT([] { value_of("x + y"); }, rejects("names \"y\""));
  EXPECT_THAT([] { value_of("mode"); }, rejects("must be an integer"));
}

TEST(Expression, TheDeepestAllowedFitsTheStack) {
  std::string text = "1 + 1 * 1";
  for (int level = 0; level < 20; ++level) text = fmt::format("1 + 1 * max(0, {})", text);
  EXPECT_EQ(value_of(text), 22);
  EXPECT_THAT([&] { value_of("(" + text + ")"); }, rejects("nests deeper"));
}

TEST(Family, RefusesBadDimensions) {
  EXPECT_THAT([] { Family::custom({{"a b", 1, 2}}, "1", "1"); }, rejects("needs a name"));
  EXPECT_THAT([] { Family::custom({{"a", 1, 2}, {"A", 1, 2}}, "1", "1"); },
              rejects("two dimensions"));
  EXPECT_THAT([] { Family::custom({{"a", 9, 15, 8}}, "1", "1"); }, rejects("multiple of 8"));
  EXPECT_THAT([] { Family::custom({{"a", 1, 2}}, "", "1"); }, rejects("for its blocks"));
}

TEST(Sampler, GivesValidShapesInRange) {
  for (const Family::Kind kind : kBuiltInFamilies) {
    const Family family = built_in_family(kind);
    ShapeSampler sampler(family, 1);
    for (int i = 0; i < 1000; ++i) {
      const Shape shape = sampler.near(sampler.anywhere(), ShapeSampler::Vary::everything);
      ASSERT_NO_THROW(validate_shape(family, shape));
      const Shape point = point_of(family, shape);
      for (std::size_t d = 0; d < point.size(); ++d) {
        ASSERT_THAT(point[d], AllOf(testing::Ge(family.dimensions[d].min),
                                    testing::Le(family.dimensions[d].max)));
      }
    }
  }
}

}  // namespace
}  // namespace wavetune::test
