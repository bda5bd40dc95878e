#include "tune/tuner.hpp"

#include <fmt/core.h>

#include <set>

#include "measure/simulator/sim_measurer.hpp"
#include "measure/simulator/staircase.hpp"
#include "ops/op.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "support/toy_measurer.hpp"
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

TEST(AnchorPlan, EndsByItselfOnceEachWaveIsSampled) {
  TuneOptions options = budget(1000);
  options.model = Model::bilinear;
  options.waves = 2;
  ToyMeasurer measurer;
  const TuneResult first = run_tuner(measurer, options);
  EXPECT_LT(first.elapsed_s, 100);
  options.waves = 16;
  options.fresh = true;
  EXPECT_GT(run_tuner(measurer, options).new_shapes, first.new_shapes + 50);
}

class OnBuiltInConfigs : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Ops, OnBuiltInConfigs,
                         testing::Values("gemm", "grouped_gemm", "attention"),
                         [](const auto& test) { return test.param; });

TEST_P(OnBuiltInConfigs, ThePapersMethodIsNearAFullSearchWithinItsBudget) {
  const Op& op = *find_op(GetParam());
  // Small shapes are quick to simulate.
  SimMeasurer measurer(op.tunable(op.target(named_device("h100"))), "h100", kMemory / 32);
  TuneOptions options = budget(25);
  options.model = Model::bilinear;
  const TuneResult result = run_tuner(measurer, options);
  EXPECT_LE(result.elapsed_s, 25);
  EXPECT_THAT(result.warnings, testing::IsEmpty());

  const Subject& subject = measurer.subject();
  const auto matches = match_configs(result.selector.configs(), subject.configs);
  ShapeSampler sampler(subject.family, 12345);
  std::vector<double> slowdowns;
  while (slowdowns.size() < 60) {
    const Shape shape = sampler.anywhere();
    if (!measurer.fits(shape)) continue;
    const std::vector<double> times_us =
        measurer.measure(shape, indices(subject.configs.size()), 100);
    slowdowns.push_back(times_us[matches[result.selector.select(shape).config].value()] /
                        std::ranges::min(times_us));
  }
  EXPECT_LE(geometric_mean(slowdowns), 1.05);
  EXPECT_LE(std::ranges::max(slowdowns), 1.6);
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
