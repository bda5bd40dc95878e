#include "fit/fit.hpp"

#include "family/sampler.hpp"
#include "family/tiling.hpp"
#include "fit/baselines.hpp"
#include "fit/suspect_rows.hpp"
#include "select/prepared_table.hpp"
#include "store/table_file.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using Kind = Family::Kind;

Table fit(const Recording& recording, const FitOptions& options = {}) {
  return fit_table(recording, named_device("h100"), options);
}

FitOptions paper() {
  FitOptions options;
  options.model = Model::bilinear;
  return options;
}

Score score(const Table& table, const Recording& recording) {
  return summarise(score_picks(table_picker(table, recording), recording));
}

class OnH100 : public testing::TestWithParam<Kind> {};
INSTANTIATE_TEST_SUITE_P(Recordings, OnH100, testing::ValuesIn(kBuiltInFamilies),
                         [](const auto& test) { return std::string(family_name(test.param)); });

TEST_P(OnH100, ThePapersMethodScoresAsItsReferenceImplementationDid) {
  constexpr std::array kExpected{1.014, 1.043, 1.035};
  EXPECT_NEAR(
      score(fit(read_shipped(GetParam(), "anchors"), paper()), read_shipped(GetParam(), "llm"))
          .geomean,
      kExpected.at(static_cast<std::size_t>(GetParam())), 0.003);
}

TEST_P(OnH100, ThePapersMethodServesScatteredShapesToo) {
  const Table table = fit(read_shipped(GetParam(), "scatter"), paper());
  const Score result = score(table, read_shipped(GetParam(), "llm"));
  EXPECT_LE(result.geomean, 1.05);
  EXPECT_LE(result.worst, 1.6);
}

TEST_P(OnH100, TheWaveModelIsWithinOnePercentInASmallTable) {
  const Table table = fit(read_shipped(GetParam(), "scatter"));
  const Score result = score(table, read_shipped(GetParam(), "llm"));
  EXPECT_LE(result.geomean, 1.010);
  EXPECT_LE(result.p95, 1.06);
  EXPECT_LE(result.worst, 1.30);
  EXPECT_EQ(result.unmeasured, 0);
  EXPECT_LT(to_json(table).size(), 64000);
}

TEST_P(OnH100, EightyShapesAreEnoughForTwoPercent) {
  const Recording first =
      read_shipped(GetParam(), "scatter").with_trials([](std::size_t t) { return t < 80; });
  EXPECT_LE(score(fit(first), read_shipped(GetParam(), "llm")).geomean, 1.02);
}

TEST_P(OnH100, WorksWithoutResources) {
  Recording recording = read_shipped(GetParam(), "scatter");
  std::ranges::fill(recording.resources, Resources{});
  EXPECT_LE(score(fit(recording), read_shipped(GetParam(), "llm")).geomean, 1.02);
}

TEST_P(OnH100, WorksWithHalfTheRowsMissing) {
  Recording recording = read_shipped(GetParam(), "scatter");
  Random random(1);
  for (Trial& trial : recording.trials) {
    std::erase_if(trial.timings, [&](const Timing&) { return random.uniform() < 0.5; });
  }
  EXPECT_LE(score(fit(recording), read_shipped(GetParam(), "llm")).geomean, 1.02);
}

TEST_P(OnH100, ExtrapolatesToShapesTenTimesAsLong) {
  const Recording all = read_shipped(GetParam(), "scatter");
  std::vector<double> times_us;
  for (const Trial& trial : all.trials) times_us.push_back(trial.best()->latency_us);
  const double limit_us = quantile(times_us, 0.99) / 10;
  const PreparedTable prepared(
      fit(all.with_trials([&](std::size_t t) { return times_us[t] <= limit_us; })));
  const Recording large =
      all.with_trials([&](std::size_t t) { return times_us[t] > 2 * limit_us; });
  EXPECT_LE(score(prepared.table(), large).geomean, 1.06);
  for (const Trial& trial : large.trials) {
    EXPECT_THAT(prepared.pick(trial.shape).predicted_us / trial.best()->latency_us,
                AllOf(testing::Gt(0.55), testing::Lt(1.8)));
  }
}

TEST(WaveFit, TheTotalAloneServesWhenTheHistogramIsOnTheGpu) {
  const Selector selector = make_selector(fit(read_shipped(Kind::grouped_gemm, "scatter")));
  const Recording llm = read_shipped(Kind::grouped_gemm, "llm");
  const auto matches = match_configs(selector.configs(), llm.configs);
  const Picker by_total = [&](const Shape& shape) {
    const Shape point = point_of(llm.family, shape);
    return matches[selector.select(GroupedGemmTotal{point[1], point[0], point[2], point[3]})
                       .config];
  };
  EXPECT_LE(summarise(score_picks(by_total, llm)).geomean, 1.025);
}

TEST(WaveFit, FollowsTheDevicesSmCount) {
  Device device = named_device("h20");
  const Recording unseen = toy_recording(device.sms, 300, 2);
  EXPECT_LE(score(fit_table(toy_recording(device.sms, 100), device, {}), unseen).geomean, 1.003);
  EXPECT_GE(score(fit(toy_recording(device.sms, 100)), unseen).geomean, 1.01);
}

TEST(WaveFit, LearnsACustomFamily) {
  const Table table =
      fit_and_cross_validate(split_by_given(toy_custom_recording(), {}), named_device("h100"), {});
  EXPECT_EQ(table.held_out->shapes, 80);
  EXPECT_LE(table.held_out->geomean, 1.01);
}

TEST(WaveFit, ConfigsThatWinOnlyByNoiseGetNoSecondVector) {
  Recording recording = read_shipped(Kind::gemm, "scatter");
  Random random(1);
  for (Trial& trial : recording.trials) {
    for (Timing& timing : trial.timings)
      timing.latency_us *= static_cast<float>(1 + 0.1 * random.uniform());
  }
  const Table table = fit(recording);
  const auto& bands = std::get<WaveModel>(table.model).bands;
  // Up to M = 32, few configs differ by more than that noise.
  EXPECT_THAT(std::span(bands).first(6), testing::Each(testing::SizeIs(testing::Le(16))));
  EXPECT_LE(score(table, read_shipped(Kind::gemm, "llm")).geomean, 1.015);
}

TEST(WaveFit, GivesTheSameTableEveryTime) {
  EXPECT_EQ(to_json(small_table(Kind::attention)), to_json(small_table(Kind::attention)));
}

TEST(WaveFit, KeepsToTheMostConfigsAndThePins) {
  FitOptions options;
  options.max_configs = 2;
  EXPECT_EQ(fit(toy_recording(), options).configs.size(), 2);
  options.pins = {{"block_n", 64}};
  for (const Config& config : fit(toy_recording(), options).configs)
    EXPECT_EQ(config.at("block_n"), 64);
  options.pins = {{"block_n", 65}};
  EXPECT_THAT([&] { fit(toy_recording(), options); }, rejects("block_n=65; choose from 64, 192"));
  options.pins = {{"warps", 4}};
  EXPECT_THAT([&] { fit(toy_recording(), options); },
              rejects("the parameters are block_m, block_n, block_k"));
}

TEST(WaveFit, AWorkloadDecidesWhichConfigIsKept) {
  const Recording recording = toy_recording();
  FitOptions options;
  options.max_configs = 1;
  std::vector<std::int64_t> heights;
  for (const bool small : {true, false}) {
    options.workload.clear();
    for (const Shape& shape : recording.shapes()) {
      if (small ? shape[0] <= 16 : shape[0] > 1000) options.workload.push_back({shape});
    }
    heights.push_back(fit(recording, options).configs.at(0).at("block_m"));
  }
  EXPECT_LT(heights[0], heights[1]);
}

TEST(WaveFit, AConfigIsNotPickedNearWhereItFailed) {
  Recording recording = toy_recording(132, 200);
  const Selector before = make_selector(fit(recording));
  const Config favourite = before.configs()[before.select(GemmShape{4000, 8192, 4096}).config];
  const std::size_t index = match_configs({&favourite, 1}, recording.configs)[0].value();
  for (Trial& trial : recording.trials) {
    if (trial.shape[0] > 2048) trial.timings[index].latency_us = INFINITY;
  }
  const Selector after = make_selector(fit(recording));
  for (std::int64_t m = 2049; m < 20000; m += 97) {
    ASSERT_NE(after.configs()[after.select(GemmShape{m, 8192, 4096}).config], favourite);
  }
}

TEST_P(OnH100, AccidentsAreSetAsideAndCleanRowsAreNot) {
  const Recording clean = read_shipped(GetParam(), "scatter");
  Recording recording = clean;
  EXPECT_EQ(set_aside_suspect_rows(recording), "");
  Random random(7);
  for (Trial& trial : recording.trials) {
    for (Timing& timing : trial.timings) {
      const double luck = random.uniform();
      const double factor = luck < 0.01 ? random.log_uniform(10, 1000) : luck < 0.06 ? INFINITY : 1;
      timing.latency_us =
          static_cast<float>(timing.latency_us * (luck < 0.005 ? 1 / factor : factor));
    }
  }
  EXPECT_THAT(set_aside_suspect_rows(recording),
              AllOf(HasSubstr("times that are far"), HasSubstr("]: inf us")));
  const Recording llm = read_shipped(GetParam(), "llm");
  EXPECT_LE(score(fit(recording), llm).geomean, score(fit(clean), llm).geomean + 0.005);
}

/// The failures that stay when `fails` says where there are any.
std::size_t failures_kept(const std::function<bool(const Shape&, std::size_t config)>& fails) {
  Recording recording = toy_recording(132, 300);
  for (Trial& trial : recording.trials) {
    for (Timing& timing : trial.timings) {
      if (fails(trial.shape, timing.config)) timing.latency_us = INFINITY;
    }
  }
  set_aside_suspect_rows(recording);
  std::size_t kept = 0;
  for (const Trial& trial : recording.trials)
    kept += std::ranges::count_if(trial.timings, &Timing::failed);
  return kept;
}

TEST(SuspectRows, ASlowTimeOfARarelyRunConfigIsBelieved) {
  const auto set_aside = [](std::size_t every, float factor) {
    Recording recording = toy_recording(132, 300);
    recording.trials[0].timings[0].latency_us *= factor;
    for (std::size_t t = 0; t < recording.trials.size(); ++t) {
      std::vector<Timing>& timings = recording.trials[t].timings;
      if (t % every != 0) timings.erase(timings.begin());
    }
    return !set_aside_suspect_rows(recording).empty();
  };
  EXPECT_TRUE(set_aside(1, 6));
  EXPECT_FALSE(set_aside(3, 6));
  EXPECT_TRUE(set_aside(3, 30));
}

TEST(SuspectRows, FailuresWithAPatternAreBelieved) {
  const std::vector<Shape> shapes = toy_recording(132, 300).shapes();
  const auto odd = [](const Shape& shape) { return shape[2] / 64 % 10 == 3; };
  const std::size_t odd_shapes = std::ranges::count_if(shapes, odd);
  for (const std::size_t configs : {1, 3, 5}) {
    EXPECT_EQ(
        failures_kept([&](const Shape& shape, std::size_t c) { return c < configs && odd(shape); }),
        configs * odd_shapes);
  }
  EXPECT_EQ(failures_kept(
                [&](const Shape& shape, std::size_t c) { return c == 2 && shape == shapes[9]; }),
            1);
  EXPECT_EQ(
      failures_kept([&](const Shape& shape, std::size_t c) { return c > 0 && shape == shapes[9]; }),
      0);

  const auto large = [](const Shape& shape) { return shape[0] > 2048; };
  Random random(1);
  EXPECT_NEAR(failures_kept([&](const Shape& shape, std::size_t c) {
                return random.uniform() < 0.05 || (c == 5 && large(shape));
              }),
              std::ranges::count_if(shapes, large), 5);
}

TEST(WaveFit, AConfigIsNotTrustedFarFromWhereItWasMeasured) {
  Recording recording = toy_recording(132, 300);
  for (Trial& trial : recording.trials) {
    trial.timings[5].latency_us *= 0.7F;
    if (trial.shape[2] > 1024) trial.timings.pop_back();
  }
  const Selector selector = make_selector(fit(recording));
  const auto picked = [&](std::int64_t m, std::int64_t k) {
    return to_string(selector.configs()[selector.select(GemmShape{m, 8192, k}).config]);
  };
  for (const std::int64_t m : {1000, 3000, 8000}) {
    EXPECT_NE(picked(m, 12288), to_string(recording.configs[5]));
  }
}

TEST(Fit, OneRowIsEnoughForATable) {
  const Recording recording =
      parse("m,n,k,block_m,block_n,block_k,latency_us\n64,4096,4096,64,64,64,20\n");
  for (const FitOptions& options : {FitOptions(), paper()}) {
    const PreparedTable prepared(
        fit_and_cross_validate(split_by_given(recording, {}), named_device("h100"), options));
    EXPECT_NEAR(prepared.pick(Shape{64, 4096, 4096}).predicted_us, 20, 1);
    EXPECT_GT(prepared.pick(Shape{6400, 4096, 4096}).predicted_us, 100);
    EXPECT_FALSE(prepared.table().held_out);
  }
  EXPECT_THAT([] { fit(parse("m,n,k,block_m,block_n,block_k,latency_us\n1,8,8,1,1,1,inf\n")); },
              rejects("nothing to fit"));
}

/// One tile of 1 x 1 x 1, so that G is m and L is k. Two stages win at short loops, four at long.
Recording planes_by_wave(std::initializer_list<std::int64_t> offsets) {
  RecordingBuilder builder(Family::gemm());
  for (std::int64_t wave = 1; wave <= 12; ++wave) {
    for (const std::int64_t offset : offsets) {
      for (const std::int64_t loops : {8, 32, 64, 128}) {
        for (const int stages : {2, 4}) {
          const std::int64_t blocks = 132 * wave - offset;
          const double penalty = (stages == 2) == (loops <= 32) ? 0 : 5;
          builder.add(
              {blocks, 1, loops},
              builder.add_config(
                  {{"block_m", 1}, {"block_n", 1}, {"block_k", 1}, {"num_stages", stages}}, {}),
              static_cast<double>(blocks * loops) * 1e-3 + static_cast<double>(wave * loops) + 7 +
                  penalty);
        }
      }
    }
  }
  return builder.build();
}

TEST(BilinearFit, RecoversEachWavesPlaneAndItsMicroConfigs) {
  const PreparedTable prepared(fit(planes_by_wave({0, 44, 88}), paper()));
  const auto stages = [&](const Shape& shape) {
    return prepared.table().configs[prepared.pick(shape).config].at("num_stages");
  };
  EXPECT_NEAR(prepared.pick(Shape{264, 1, 50}).predicted_us, 13.2 + 100 + 7, 1e-2);
  EXPECT_NEAR(prepared.pick(Shape{265, 1, 50}).predicted_us, 13.25 + 150 + 7, 1e-2);
  EXPECT_EQ(stages({300, 1, 47}), 2);
  EXPECT_EQ(stages({300, 1, 49}), 4);
  // Past the last wave: one plane through the last ten, and the last one's micro configs.
  EXPECT_NEAR(prepared.pick(Shape{13200, 1, 100}).predicted_us / (1320 + 10000 + 7), 1, 0.03);
  EXPECT_EQ(stages({13200, 1, 100}), 4);
}

TEST(BilinearFit, StaysSaneWhenEachWaveHasOneGrid) {
  const PreparedTable prepared(fit(planes_by_wave({0}), paper()));
  EXPECT_NEAR(prepared.pick(Shape{660, 1, 64}).predicted_us, 42.24 + 320 + 7, 1);
  EXPECT_NEAR(prepared.pick(Shape{540, 1, 64}).predicted_us / (34.56 + 320 + 7), 1, 0.03);
}

TEST(BilinearFit, AThirdOfThePlanStillPicksWell) {
  Recording recording = read_shipped(Kind::gemm, "anchors");
  for (Trial& trial : recording.trials) {
    std::erase_if(trial.timings, [&](const Timing& timing) {
      const Tiling tiling(recording.family, recording.configs[timing.config]);
      return std::fmod(extent_of(recording.family, tiling, trial.shape).blocks - 1, 132) >= 44;
    });
  }
  std::erase_if(recording.trials, [](const Trial& trial) { return trial.timings.empty(); });
  EXPECT_LE(score(fit(recording, paper()), read_shipped(Kind::gemm, "llm")).geomean, 1.03);
}

TEST(BilinearFit, ATileIsNotPickedForAnAspectInWhichItLost) {
  const PreparedTable prepared(fit(toy_recording(132, 300), paper()));
  const auto height = [&](const Shape& shape) {
    return prepared.table().configs[prepared.pick(shape).config].at("block_m");
  };
  for (const std::int64_t side : {64, 4096, 1 << 20}) {
    EXPECT_EQ(height({1, side, side}), 16);
    EXPECT_EQ(height({1 << 20, 4096, side}), 128);
  }
}

TEST(BilinearFit, ScatteredPlanesPromiseNoMiracleFarFromTheirLoops) {
  const Recording all = toy_recording(132, 400);
  const Table table =
      fit(all.with_trials([&](std::size_t t) { return all.trials[t].shape[2] > 4096; }), paper());
  EXPECT_LE(score(table, all).geomean, 1.05);
  const PreparedTable prepared(table);
  for (const Trial& trial : all.trials)
    EXPECT_GE(prepared.pick(trial.shape).predicted_us, trial.best()->latency_us / 2);
}

TEST(Scoring, CountsUnmeasuredAndFailedPicksApart) {
  const Recording recording = parse(
      "m,n,k,block_m,block_n,block_k,latency_us\n"
      "1,8,8,1,1,1,10\n1,8,8,2,1,1,40\n2,8,8,1,1,1,30\n2,8,8,2,1,1,20\n3,8,8,1,1,1,5\n4,8,8,1,1,1,"
      "5\n4,8,8,2,1,1,inf\n");
  const Score result = summarise(score_picks([](const Shape&) { return 1; }, recording));
  EXPECT_EQ(std::tuple(result.shapes, result.unmeasured, result.failed), std::tuple(2, 1, 1));
  EXPECT_DOUBLE_EQ(result.geomean, 2);
  EXPECT_DOUBLE_EQ(result.worst, 4);
  EXPECT_DOUBLE_EQ(result.p95, 3.85);
}

TEST(Scoring, CrossValidationNeverShowsAShapeToItsOwnPicker) {
  const auto outcomes = cross_validate(toy_recording(), [](const Recording& part) -> Picker {
    return [seen = part.shapes()](const Shape& shape) {
      EXPECT_THAT(seen, Not(testing::Contains(shape)));
      return 0;
    };
  });
  EXPECT_EQ(outcomes.size(), 60);
}

TEST(Baselines, RankAsExpectedOnTheGemmRecordings) {
  const Recording train = read_shipped(Kind::gemm, "scatter");
  const Recording anchors = read_shipped(Kind::gemm, "anchors");
  std::map<std::string, double> geomean;
  for (const Baseline& baseline :
       score_baselines(read_shipped(Kind::gemm, "llm"), named_device("h100"), &train, &anchors)) {
    geomean[baseline.name] = summarise(baseline.outcomes).geomean;
  }
  EXPECT_NEAR(geomean.at("fixed"), 1.321, 0.001);
  EXPECT_EQ(geomean.at("oracle"), 1);
  EXPECT_LT(geomean.at("paper"), geomean.at("nearest"));
  EXPECT_LT(geomean.at("nearest"), geomean.at("linear_only"));
  EXPECT_LT(geomean.at("step_only"), geomean.at("linear_only"));
}

}  // namespace
}  // namespace wavetune::test
