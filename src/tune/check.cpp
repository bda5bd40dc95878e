#include "tune/check.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "family/sampler.hpp"
#include "fit/fit.hpp"
#include "select/prepared_table.hpp"
#include "store/table_key.hpp"
#include "tune/search.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kMostShapes = 60;
constexpr std::size_t kFewestShapes = 10;
constexpr std::size_t kMostDraws = 2000;
/// A score on so few shapes moves by about this much from one draw to the next.
constexpr double kSlack = 0.03;

}  // namespace

Checkup check_table(const Table& table, Measurer& measurer, const TuneOptions& options) {
  const Subject& subject = measurer.subject();
  const auto here = match_configs(table.configs, subject.configs);
  if (table.family.kind != subject.family.kind ||
      std::ranges::none_of(here, [](const auto& index) { return index.has_value(); })) {
    reject("the table is not for {}: it has none of its configs", subject.provenance.kernel);
  }
  Checkup checkup;
  const Provenance& now = subject.provenance;
  for (const Difference& difference :
       differences(key_of(table), {{}, subject.device, now.kernel_fingerprint, now.compiler})) {
    checkup.changes.push_back(difference.text);
  }
  const auto report = [&](std::string_view stage) {
    const double left_s = std::max(options.budget_s - measurer.clock_s(), 0.0);
    if (options.progress) options.progress({stage, 1 - left_s / options.budget_s, left_s});
    return left_s / options.budget_s;
  };

  // The table's own configs come first, and are all prepared whatever the time.
  std::vector<std::size_t> order = pinned_configs(subject.configs, options.pins);
  Random(1).shuffle(order);
  const auto others = std::ranges::stable_partition(
      order, [&](std::size_t config) { return std::ranges::count(here, config) > 0; });
  std::vector<ConfigStatus> outcomes =
      measurer.prepare({order.begin(), others.begin()}, [&](std::size_t) {
        report("compiling");
        return true;
      });
  std::ranges::copy(measurer.prepare({others.begin(), others.end()},
                                     [&](std::size_t) { return report("compiling") > 0.5; }),
                    std::back_inserter(outcomes));
  std::vector<std::size_t> ready;
  for (const ConfigStatus& outcome : outcomes) {
    if (!outcome.failure) ready.push_back(outcome.config);
  }
  for (std::size_t i = 0; i < here.size(); ++i) {
    const auto outcome = std::ranges::find(outcomes, here[i], &ConfigStatus::config);
    if (outcome == outcomes.end()) {
      checkup.broken.push_back({table.configs[i], "it is not among the configs"});
    } else if (outcome->failure) {
      checkup.broken.push_back({table.configs[i], outcome->failure.reason});
    }
  }
  if (!checkup.broken.empty()) {
    checkup.verdict = fmt::format("{} of its configs cannot be used", checkup.broken.size());
    return checkup;
  }

  const PreparedTable prepared(table);
  // No tuning run draws from this seed.
  ShapeSampler sampler(table.family, ~options.seed);
  std::vector<Outcome> compared;
  std::vector<double> drifts;
  for (std::size_t draw = 0; draw < kMostDraws && compared.size() < kMostShapes; ++draw) {
    if (report("measuring") == 0 && compared.size() >= kFewestShapes) break;
    const Shape shape = sampler.anywhere();
    if (!measurer.fits(shape)) continue;
    const Pick pick = prepared.pick(shape);
    const std::size_t picked = here[pick.config].value();
    compared.push_back(
        time_beside_best(measurer, shape, picked, ready, search(measurer, shape, ready)));
    if (compared.back().scored())
      drifts.push_back(compared.back().picked->latency_us / pick.predicted_us);
  }
  for (const auto& [config, failure] : measurer.failures()) {
    if (std::ranges::count(here, config) > 0) {
      checkup.broken.push_back({subject.configs[config], failure.reason});
    }
  }
  checkup.score = summarise(compared);
  if (!drifts.empty()) checkup.drift = median(drifts);

  const double expected = table.held_out ? table.held_out->geomean : 1;
  if (!checkup.broken.empty()) {
    checkup.verdict = fmt::format("{} of its configs cannot be used", checkup.broken.size());
  } else if (checkup.score.failed > 0) {
    checkup.verdict = fmt::format("its picks failed on {} shapes", checkup.score.failed);
  } else if (checkup.score.shapes == 0) {
    fail("no shape in the table's range could be measured");
  } else if (checkup.score.geomean > expected + kSlack) {
    checkup.verdict = fmt::format("its picks lose {:.1f}%, where they lost {:.1f}%",
                                  100 * (checkup.score.geomean - 1), 100 * (expected - 1));
  }
  return checkup;
}

}  // namespace wavetune::detail
