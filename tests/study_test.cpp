#include "tune/study.hpp"

#include "fit/fit.hpp"
#include "fit/scoring.hpp"
#include "select/prepared_table.hpp"
#include "store/table_file.hpp"
#include "support/toy_measurer.hpp"
#include "tune/forecast.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

class StudyOfToy : public testing::Test {
 protected:
  void admit_all(Study& study) {
    study.set_limits({[&](const Shape& shape) { return toy_.fits(shape); }});
    for (const std::size_t config : study.candidates()) study.admit(config, {0, 0, 132});
  }

  static double slowdown(const Table& table) {
    const Recording truth = toy_custom_recording();
    return summarise(score_picks(table_picker(table, truth), truth)).geomean;
  }

  ToyMeasurer toy_;
  TuneOptions options_;
};

TEST_F(StudyOfToy, LearnsFromWhatItAsksFor) {
  Study study(toy_.subject(), options_);
  EXPECT_FALSE(study.ask(60).has_value());
  admit_all(study);
  EXPECT_THAT([&] { return study.fit(); }, rejects("nothing could be measured"));
  for (int i = 0; i < 120; ++i) {
    if (i == 20) study.withdraw(2);
    const Request request = study.ask(60).value();
    ASSERT_TRUE(i < 20 || std::ranges::count(request.configs, 2) == 0);
    study.tell(toy_.measure(request.shape, request.configs, request.repeats));
  }
  EXPECT_LT(slowdown(study.fit()), 1.02);
  EXPECT_THAT(study.fit().configs, Not(testing::Contains(toy_.subject().configs[2])));
}

TEST_F(StudyOfToy, LearnsFromCallsThatItDidNotAskForAndKeepsThem) {
  {
    Study study(toy_.subject(), options_);
    admit_all(study);
    for (const Trial& trial : toy_custom_recording().trials) {
      for (const Timing& timing : trial.timings) {
        study.observe(trial.shape, std::array<std::size_t, 1>{timing.config},
                      std::array<double, 1>{timing.latency_us});
      }
    }
    EXPECT_THAT([&] { study.observe({1}, {}, {}); }, rejects("has 2 numbers"));
  }
  Study later(toy_.subject(), options_);
  admit_all(later);
  EXPECT_LT(slowdown(later.fit()), 1.02);
}

TEST_F(StudyOfToy, APriorStandsInUntilThereAreMeasurements) {
  FitOptions few;
  few.max_configs = 2;
  const Selector prior =
      make_selector(fit_table(toy_custom_recording(), named_device("h200"), few));
  options_.prior = prior;
  Study study(toy_.subject(), options_);
  const std::vector<std::size_t> order = study.candidates();
  for (const int i : {0, 1})
    EXPECT_THAT(prior.configs(), testing::Contains(toy_.subject().configs[order[i]]));
  admit_all(study);
  EXPECT_EQ(to_json(study.fit()), to_json(table_of(prior)));

  const Shape shape{5000, 4096};
  const std::vector<double> times_us = Forecast(study.inputs()).times_us(shape);
  EXPECT_EQ(toy_.subject().configs[std::ranges::min_element(times_us) - times_us.begin()],
            prior.configs()[prior.select(shape).config]);
  for (int i = 0; i < 100; ++i) {
    const Request request = study.ask(60).value();
    study.tell(toy_.measure(request.shape, request.configs, request.repeats));
  }
  EXPECT_LT(slowdown(study.fit()), slowdown(table_of(prior)));

  options_.prior = make_selector(small_table(Family::Kind::gemm));
  EXPECT_THAT([&] { Study(toy_.subject(), options_); },
              rejects("a table for gemm (m, n, k), not for custom"));
}

}  // namespace
}  // namespace wavetune::test
