// Fits and tuning runs that start from another GPU's table.

#include "base/numbers.hpp"
#include "fit/fit.hpp"
#include "fit/scoring.hpp"
#include "select/prepared_table.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

/// Of a table that is fitted on so many shapes of a GPU with 108 SMs.
double slowdown(std::size_t shapes, const std::optional<Selector>& prior) {
  const Recording scored = toy_recording(108, 200, 99);
  std::vector<double> slowdowns;
  for (std::uint64_t seed = 2; seed < 6; ++seed) {
    const Table table =
        fit_table(toy_recording(108, shapes, seed), named_device("a100"), {.prior = prior});
    slowdowns.push_back(summarise(score_picks(table_picker(table, scored), scored)).geomean);
  }
  return geometric_mean(slowdowns);
}

Selector table_for(const Recording& recording) {
  return make_selector(fit_table(recording, named_device("h100"), {}));
}

TEST(Prior, MakesUpForFewShapes) {
  const double with = slowdown(5, table_for(toy_recording(132, 300)));
  EXPECT_LT(with - 1, (slowdown(5, std::nullopt) - 1) / 2);
}

TEST(Prior, FindsAWinnerThatItDidNotKeep) {
  const Recording there = toy_recording(132, 300);
  std::vector<Config> low = there.configs;
  std::erase_if(low, [](const Config& config) { return config.at("block_m") == 128; });
  EXPECT_LT(slowdown(10, table_for(there.with_configs(low))), slowdown(10, std::nullopt));
}

TEST(Prior, OneThatSharesNoConfigStillGivesATable) {
  Recording there = toy_recording(132, 300);
  for (Config& config : there.configs) config.set("block_k", 32);
  EXPECT_LT(slowdown(40, table_for(there)), slowdown(40, std::nullopt) + 0.005);
}

TEST(Prior, TenRealShapesKeepWhatItKnows) {
  const Recording all = read_shipped(Family::Kind::gemm, "scatter");
  const Selector prior = table_for(all.with_trials([](std::size_t t) { return t >= 160; }));
  const Recording scored = all.with_trials([](std::size_t t) { return t >= 10 && t < 160; });
  const Table table = fit_table(all.with_trials([](std::size_t t) { return t < 10; }),
                                named_device("h100"), {.prior = prior});
  EXPECT_LT(summarise(score_picks(table_picker(table, scored), scored)).geomean, 1.03);
}

TEST(Prior, ServesAChoiceAmongLibraries) {
  const auto libraries = [](std::size_t shapes, std::uint64_t seed, double flops_per_us) {
    RecordingBuilder builder(Family::gemm());
    for (const Shape& shape : toy_recording(132, shapes, seed).shapes()) {
      const double work_us = static_cast<double>(shape[0] * shape[1] * shape[2]) / flops_per_us;
      builder.add(shape, builder.add_config({{"library", "lean"}}, {}), 2 + 10 * work_us);
      builder.add(shape, builder.add_config({{"library", "heavy"}}, {}), 9 + work_us);
    }
    return builder.build();
  };
  const Recording scored = libraries(200, 2, 6e8);
  for (const std::size_t shapes : {5, 50}) {
    const Table table = fit_table(libraries(shapes, 3, 6e8), named_device("h100"),
                                  {.prior = table_for(libraries(200, 1, 4e8))});
    EXPECT_LT(summarise(score_picks(table_picker(table, scored), scored)).geomean, 1.02) << shapes;
  }
}

TEST(Prior, AMisleadingOneGivesWay) {
  Recording wrong = toy_recording(132, 300);
  std::ranges::reverse(wrong.configs);
  EXPECT_LT(slowdown(60, table_for(wrong)), slowdown(60, std::nullopt) + 0.005);
}

TEST(Prior, OneThatIsOffByOrdersOfMagnitudeGivesWayToo) {
  Recording wild = toy_recording(132, 300);
  for (Trial& trial : wild.trials) {
    for (Timing& timing : trial.timings) {
      const auto side = static_cast<float>(trial.shape[timing.config % 3]);
      timing.latency_us *= timing.config % 2 == 0 ? side : 1e4F / side;
    }
  }
  EXPECT_LT(slowdown(60, table_for(wild)), slowdown(60, std::nullopt) + 0.005);
}

TEST(Prior, TheCommandsTakeOneOfTheSameKernel) {
  ASSERT_EQ(cli("tune gemm --device sim:h100 --budget 5s -o h100.json").status, 0);
  const Finished tuned = cli(
      "tune gemm --device sim:a100 --budget 3s --prior h100.json -o a100.json --recording r.csv");
  ASSERT_EQ(tuned.status, 0) << tuned.err;
  EXPECT_EQ(table_of(Selector::load("a100.json")).device.sms, 108);

  const std::string fit = "fit r.csv --family gemm --device a100 -o t.json --prior ";
  EXPECT_EQ(cli(fit + "h100.json").status, 0);
  EXPECT_THAT(cli(fit + source_file("tables/gemm-h100.json")).err, HasSubstr("for another kernel"));
  EXPECT_THAT(cli(fit + source_file("tables/attention-h100.json")).err,
              HasSubstr("a table for attention"));
  EXPECT_THAT(cli(fit + "h100.json --model bilinear").err, HasSubstr("--prior"));
  make_selector(small_table(Family::Kind::gemm, Model::bilinear)).save("paper.json");
  EXPECT_THAT(cli(fit + "paper.json").err, HasSubstr("paper's model cannot be a prior"));
}

}  // namespace
}  // namespace wavetune::test
