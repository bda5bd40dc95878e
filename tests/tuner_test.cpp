#include "tune/tuner.hpp"

#include <fmt/core.h>

#include <set>

#include "measure/simulator/sim_measurer.hpp"
#include "measure/simulator/staircase.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "support/toy_measurer.hpp"
#include "tune/anchor_planner.hpp"
#include "tune/search.hpp"
#include "tune/shape_source.hpp"
#include "tune/study.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using Kind = Family::Kind;

constexpr std::int64_t kMemory = std::int64_t{1} << 30;

TEST(Tuner, UsesItsBudgetAndNoMore) {
  for (const double seconds : {0.05, 0.3, 1.0}) {
    ToyMeasurer measurer(std::to_string(seconds));
    const TuneResult result = run_tuner(measurer, budget(seconds));
    EXPECT_THAT(result.elapsed_s, AllOf(testing::Le(seconds), testing::Gt(0.8 * seconds)));
    EXPECT_LE(result.selector.held_out_score()->geomean, 1.03);
  }
}

TEST(Tuner, StopsCompilingInTimeToMeasure) {
  ToyMeasurer measurer;
  measurer.compile_s = 0.2;
  const TuneResult result = run_tuner(measurer, budget(1));
  EXPECT_LE(result.elapsed_s, 1);
  EXPECT_THAT(result.warnings, testing::ElementsAre(HasSubstr("only 3 of 6 configs")));
}

TEST(Tuner, ScoresOnShapesThatItDidNotFitOn) {
  ToyMeasurer measurer;
  TuneOptions options = budget(0.3);
  options.recording = "r.csv";
  const TuneResult result = run_tuner(measurer, options);
  const std::size_t fitted =
      read_recordings({&options.recording, 1}, measurer.subject().family).trials.size();
  EXPECT_GT(result.selector.held_out_score()->shapes, 5);
  EXPECT_EQ(fitted + result.selector.held_out_score()->shapes, measurer.shapes.size());
}

TEST(Tuner, ASecondRunAddsNewShapesUnlessFreshOrTheKernelChanged) {
  ToyMeasurer first;
  const std::size_t shapes = run_tuner(first, budget(0.1)).new_shapes;
  ToyMeasurer second;
  EXPECT_EQ(run_tuner(second, budget(0.1)).reused_shapes, shapes);
  for (const Shape& shape : second.shapes) ASSERT_FALSE(first.shapes.contains(shape));

  ToyMeasurer edited("edited");
  EXPECT_EQ(run_tuner(edited, budget(0.1)).reused_shapes, 0);
  ToyMeasurer third;
  TuneOptions fresh = budget(0.1);
  fresh.fresh = true;
  EXPECT_EQ(run_tuner(third, fresh).reused_shapes, 0);
}

TEST(Tuner, CompilesMoreIfAllThatTimeAllowedIsLost) {
  ToyMeasurer measurer;
  measurer.compile_s = 1;
  const TuneOptions options = budget(0.1);
  const std::size_t first = Study(measurer.subject(), options).candidates().front();
  measurer.on_measure = [&](const Shape&) {
    measurer.lost[first] = {Failure::Kind::fault, "faults"};
  };
  const TuneResult result = run_tuner(measurer, options);
  EXPECT_EQ(result.dropped.at(0).config, measurer.subject().configs[first]);
  EXPECT_NE(result.selector.configs().front(), measurer.subject().configs[first]);
  EXPECT_THAT(result.warnings.at(0), HasSubstr("compile only 2 of 6 configs"));
}

TEST(Tuner, ResumesAfterAFailureAndATornLine) {
  ToyMeasurer first;
  first.dies_at_s = 0.05;
  EXPECT_THROW(run_tuner(first, budget(1)), Error);
  shell("for f in cache/journals/*; do printf 12,64,4 >> $f; done");
  ToyMeasurer second;
  EXPECT_NEAR(run_tuner(second, budget(0.05)).reused_shapes, first.shapes.size(), 1);
  ToyMeasurer third;
  EXPECT_GT(run_tuner(third, budget(0.05)).reused_shapes, first.shapes.size());
}

TEST(Tuner, WorksWithoutACacheFolder) {
  write_file("cache", "a file in the way");
  ToyMeasurer measurer;
  EXPECT_GT(run_tuner(measurer, budget(0.05)).new_shapes, 10);
}

TEST(Tuner, DropsAndReportsBrokenConfigs) {
  ToyMeasurer measurer;
  measurer.broken = {1};
  const TuneResult result = run_tuner(measurer, budget(0.1));
  ASSERT_EQ(result.dropped.size(), 1);
  EXPECT_EQ(result.dropped[0].config, measurer.subject().configs[1]);
  EXPECT_THAT(result.selector.configs(), Not(testing::Contains(result.dropped[0].config)));

  measurer.broken = {0, 1, 2, 3, 4, 5};
  EXPECT_THAT([&] { run_tuner(measurer, budget(1)); },
              testing::ThrowsMessage<Error>(HasSubstr("none of the 6 configs works")));
}

TEST(Tuner, CentresOnAWorkload) {
  ToyMeasurer measurer;
  TuneOptions options = budget(0.1);
  options.workload = {{{700, 1024}, 5}, {{30000, 512}, 1}, {{0, 64}, 1}, {{1 << 20, 1 << 20}, 1}};
  const TuneResult result = run_tuner(measurer, options);
  EXPECT_THAT(measurer.shapes, testing::IsSupersetOf({Shape{700, 1024}, Shape{30000, 512}}));
  const auto near = std::ranges::count_if(measurer.shapes,
                                          [](const Shape& s) { return s[0] > 200 && s[0] < 2400; });
  EXPECT_GT(near * 2, std::ssize(measurer.shapes));
  EXPECT_TRUE(result.selector.select(Shape{30000, 512}).in_range);
  EXPECT_THAT(result.warnings, testing::ElementsAre(HasSubstr("1 of the given shapes exceed")));
}

TEST(Tuner, ThePapersPlanServesACustomFamilyToo) {
  ToyMeasurer measurer;
  TuneOptions options = budget(5);
  options.model = Model::bilinear;
  options.loop_anchors = {1, 4, 16, 48};
  EXPECT_LE(run_tuner(measurer, options).selector.held_out_score()->geomean, 1.05);
}

TEST(AnchorPlan, CoversEachWaveIntervalAndAnchorOfEachTile) {
  for (const Kind kind : kBuiltInFamilies) {
    const SimMeasurer measurer(built_in_family(kind), "a100", kMemory);
    const Subject& subject = measurer.subject();
    Journal journal(subject, true);
    const std::vector<std::size_t> ready = indices(subject.configs.size());
    const std::vector<double> anchors{8, 32};
    const PlanInputs inputs{subject, ready, journal};
    const AnchorPlanner planner(inputs, 5, 4, anchors);

    std::set<std::tuple<std::size_t, double, double>> places;
    for (const Request& request : planner.plan()) {
      const Config& config = subject.configs[request.configs.front()];
      for (const std::size_t c : request.configs)
        ASSERT_EQ(macro_of(subject.family, subject.configs[c]), macro_of(subject.family, config));
      validate_shape(subject.family, request.shape);
      const core::Extent extent =
          extent_of(subject.family, Tiling(subject.family, config), request.shape);
      const double anchor = anchors[core::nearest_anchor(anchors.data(), 2, extent.loops)];
      ASSERT_NEAR(extent.loops, anchor, kind == Kind::attention ? 1 : 0);
      ASSERT_LE(extent.blocks, 5 * 108);
      places.emplace(request.configs.front(), std::ceil(extent.blocks / 27), anchor);
    }
    EXPECT_EQ(places.size(), group_by_macro(subject.family, subject.configs).size() * 5 * 4 * 2);
    EXPECT_EQ(places.size(), planner.plan().size());
  }
}

class OnSimulator : public testing::TestWithParam<std::pair<Kind, const char*>> {};
INSTANTIATE_TEST_SUITE_P(
    Devices, OnSimulator,
    testing::Values(std::pair(Kind::gemm, "a100"), std::pair(Kind::gemm, "mi308x"),
                    std::pair(Kind::grouped_gemm, "h20"), std::pair(Kind::grouped_gemm, "mi355x"),
                    std::pair(Kind::attention, "b200"), std::pair(Kind::attention, "h100")),
    [](const auto& test) {
      return fmt::format("{}_{}", family_name(test.param.first), test.param.second);
    });

TEST_P(OnSimulator, TheRaceFindsWhatAFullSearchDoesAndSkipsMostConfigs) {
  const Family family = built_in_family(GetParam().first);
  SimMeasurer measurer(family, GetParam().second, kMemory);
  TuneOptions options = budget(20);
  options.recording = "r.csv";
  const TuneResult result = run_tuner(measurer, options);

  const Recording recording = read_recordings({&options.recording, 1}, family);
  EXPECT_LT(recording.rows(), recording.trials.size() * recording.configs.size() * 2 / 3);

  std::vector<std::size_t> usable;
  for (const auto& index : match_configs(recording.configs, measurer.subject().configs))
    usable.push_back(index.value());
  ASSERT_EQ(usable.size() + result.dropped.size(), measurer.subject().configs.size());
  const auto in_subject = match_configs(result.selector.configs(), measurer.subject().configs);
  std::vector<double> slowdowns;
  for (ShapeSampler sampler(family, 99); slowdowns.size() < 60;) {
    const Shape shape = sampler.anywhere();
    if (!measurer.fits(shape)) continue;
    const std::vector<double> duel =
        measurer.measure(shape,
                         std::array{in_subject[result.selector.select(shape).config].value(),
                                    search(measurer, shape, usable).best},
                         99);
    slowdowns.push_back(duel[0] / duel[1]);
  }
  EXPECT_LE(geometric_mean(slowdowns), 1.025);
}

TEST(Simulator, EqualBlocksMakeExactSteps) {
  const std::vector<double> times = simulate_staircase(10, 3, 0, 1, 0);
  for (std::size_t i = 0; i < times.size(); ++i)
    EXPECT_DOUBLE_EQ(times[i], ceil_div(static_cast<std::int64_t>(i) + 1, 10));
}

TEST(Simulator, StepsWashOutWithVarianceAndWithEachWave) {
  const auto sharpness = [](double deviation, int wave) {
    return step_sharpness(simulate_staircase(132, 24, deviation, 100, 0), 132, wave);
  };
  EXPECT_GT(sharpness(0.02, 4), sharpness(0.1, 4));
  EXPECT_GT(sharpness(0.1, 4), sharpness(0.1, 24));
  EXPECT_LT(sharpness(0.4, 24), 0.05);
}

}  // namespace
}  // namespace wavetune::test
