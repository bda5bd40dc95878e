#include "base/numbers.hpp"
#include "base/text.hpp"
#include "store/files.hpp"
#include "support/support.hpp"
#include "tune/live_kernel.hpp"

namespace wavetune::test {
namespace {

using namespace detail;

/// A call, and what each config would take.
struct Case {
  LiveCall call;
  std::vector<double> us;
};

/// With 3% of noise, 2 us for the events, and one timing in thirty disturbed.
void serve(LiveStudy& study, const std::vector<Case>& cases, int calls) {
  Random random(1);
  for (std::size_t config = 0; config < cases.front().us.size(); ++config) {
    study.index_of(std::to_string(config));
  }
  for (int call = 0; call < calls; ++call) {
    const Case& next = cases[random.below(cases.size())];
    const std::vector<std::size_t> wanted = study.ask(next.call, {});
    study.note(next.call);
    if (wanted.empty()) continue;
    const double disturbance = random.below(30) == 0 ? 1 + 2 * random.uniform() : 1;
    const double us = (next.us[wanted[0]] + 2) * std::exp(0.03 * random.normal()) * disturbance;
    study.observe({next.call, wanted[0], us});
  }
}

double slowdown(const LiveStudy& study, const std::vector<Case>& cases) {
  std::vector<double> ratios;
  for (const Case& each : cases) {
    const std::size_t pick = std::stoul(study.configs()[study.ranking(each.call, {}).front()]);
    ratios.push_back(each.us[pick] / std::ranges::min(each.us));
  }
  return geometric_mean(ratios);
}

std::vector<Case> recorded_gemms(const std::string& part) {
  std::vector<Config> configs;
  const Recording scatter = read_shipped(Family::Kind::gemm, "scatter");
  for (std::size_t i = 0; i < scatter.configs.size(); i += 11)
    configs.push_back(scatter.configs[i]);
  std::vector<Case> cases;
  for (const Trial& trial : read_shipped(Family::Kind::gemm, part).with_configs(configs).trials) {
    const std::int64_t m = trial.shape[0];
    const std::int64_t n = trial.shape[1];
    const std::int64_t k = trial.shape[2];
    Case& next =
        cases.emplace_back(Case{{{2 * (m * k + n * k + m * n), m * k, n * k, m * n, m, n, k},
                                 std::vector<std::int64_t>(configs.size())},
                                std::vector<double>(configs.size(), 1e9)});
    for (const Timing& timing : trial.timings) {
      const Config& config = configs[timing.config];
      next.call.blocks[timing.config] =
          ceil_div(m, config.at("block_m")) * ceil_div(n, config.at("block_n"));
      next.us[timing.config] = timing.latency_us;
    }
  }
  return cases;
}

TEST(LiveStudy, LearnsARecordedGemmWithNoFamilyAndWithinItsBudget) {
  LiveStudy study({}, 132);
  serve(study, recorded_gemms("scatter"), 3000);
  EXPECT_LT(slowdown(study, recorded_gemms("llm")), 1.03);
  EXPECT_LE(study.summary().timings, 1000);
  EXPECT_FALSE(study.summary().by_buckets);
}

/// The grid is the same for all sizes, and the configs take turns at being far slower.
std::vector<Case> persistent_cases(std::int64_t offset) {
  std::vector<Case> cases;
  for (std::int64_t size = 1024; size < 1 << 18; size = size * 9 / 8) {
    const auto band = static_cast<int>(std::log2(size) / 2);
    const double us = static_cast<double>(size) / 50;
    cases.push_back({{{4 * (size + offset), size + offset}, {132, 132}},
                     {band % 2 == 0 ? us : 3 * us, band % 2 == 0 ? 3 * us : us}});
  }
  return cases;
}

TEST(LiveStudy, WhereNoCurveFitsTheBucketsDecide) {
  LiveStudy study({}, 132);
  serve(study, persistent_cases(0), 2000);
  EXPECT_LT(slowdown(study, persistent_cases(16)), 1.06);
  EXPECT_TRUE(study.summary().by_buckets);
  EXPECT_GT(study.summary().over_single, 1.4);
}

TEST(LiveStudy, OneDisturbedTimingDoesNotRuleAConfigOut) {
  LiveStudy study({}, 132);
  const std::vector<Case> only{{{{4096, 1024}, {8, 16}}, {10, 12}}};
  study.observe({only[0].call, study.index_of("0"), 25});
  serve(study, only, 200);
  EXPECT_EQ(slowdown(study, only), 1);
  EXPECT_THAT(study.ask(only[0].call, {}), testing::IsEmpty());
}

TEST(LiveStudy, ATimingAfterTheBudgetRefitsOnlyItsOwnConfig) {
  LiveStudy study({}, 132);
  const LiveCall call{{4096, 1024}, {8, 16}};
  const std::size_t quick = study.index_of("quick");
  const std::size_t slow = study.index_of("slow");
  Random random(1);
  for (bool turn = false; study.budget_left() > 0; turn = !turn) {
    study.observe({call, turn ? quick : slow, (turn ? 10 : 12) + random.uniform()});
  }
  const std::vector<double> before_us = study.predict_us(call);
  study.observe({call, slow, 12.9});
  EXPECT_EQ(study.predict_us(call)[quick], before_us[quick]);
  EXPECT_NE(study.predict_us(call)[slow], before_us[slow]);
}

TEST(LiveKernel, AFrozenTablePicksAsItsJournalAndRefusesDamage) {
  const LiveSubject subject{"../kernel", "code", named_device("h100")};
  LiveKernel first(132, LiveJournal(subject, "compiler"));
  serve(first.study({{"D", "64"}}), persistent_cases(0), 1000);
  ASSERT_TRUE(first.sync());
  EXPECT_THAT(LiveKernel(132, LiveJournal(subject, "another")).studies(), testing::IsEmpty());

  LiveKernel later(132, LiveJournal::open(LiveJournal::paths().at(0)));
  const LiveStudy& study = *later.nearest({{"D", "128"}});
  const std::string text = frozen_table_text(subject, {study.freeze()});
  write_file(subject.table_name(), text);
  LiveKernel frozen(read_frozen_table(subject.table_name()));
  EXPECT_EQ(slowdown(frozen.study({}), persistent_cases(16)),
            slowdown(study, persistent_cases(16)));
  EXPECT_EQ(frozen.study({}).budget_left(), 0);

  for (const auto& [from, to] : {std::pair{"\"format\":1", "\"format\":2"},
                                 {"\"resident\":1", "\"resident\":0"},
                                 {"\"configs\":[", "\"configs\":[\"more\","},
                                 {"\"place\"", "\"spot\""}}) {
    write_file("t.json", replace_all(text, from, to));
    EXPECT_THAT([] { read_frozen_table("t.json"); }, rejects("t.json is not a frozen table"));
  }
}

}  // namespace
}  // namespace wavetune::test
