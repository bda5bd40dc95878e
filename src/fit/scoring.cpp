#include "fit/scoring.hpp"

#include <algorithm>
#include <chrono>
#include <limits>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::detail {
namespace {

std::optional<Outcome> score_trial(const Picker& picker, const Recording& scored, std::size_t t) {
  const Trial& trial = scored.trials[t];
  const auto best = trial.best();
  if (!best) return std::nullopt;
  const auto config = picker(trial.shape);
  return Outcome{t, config ? trial.find(*config) : std::nullopt, *best};
}

/// The fastest of several passes, since anything else on the host only adds time.
template <typename TypedShape>
double time_decisions(const Selector& selector, const std::vector<TypedShape>& shapes) {
  using Clock = std::chrono::steady_clock;
  const std::size_t rounds = 5000 / shapes.size() + 1;
  double least_ns = std::numeric_limits<double>::infinity();
  for (int pass = 0; pass < 7; ++pass) {
    const auto start = Clock::now();
    for (std::size_t round = 0; round < rounds; ++round) {
      for (const TypedShape& shape : shapes) {
        const int config = selector.select(shape).config;
        asm volatile("" : : "r"(config));
      }
    }
    least_ns =
        std::min(least_ns, std::chrono::duration<double, std::nano>(Clock::now() - start).count());
  }
  return least_ns / static_cast<double>(rounds * shapes.size());
}

}  // namespace

Picker selector_picker(const Selector& selector, const Recording& scored) {
  auto matches = match_configs(selector.configs(), scored.configs);
  if (std::ranges::none_of(matches, &std::optional<std::size_t>::has_value)) {
    reject("the recording has none of the table's configs: it has such as [{}], the table [{}]",
           to_string(scored.configs.front()), to_string(selector.configs().front()));
  }
  return [selector, matches = std::move(matches)](const Shape& shape) {
    return matches[selector.select(shape).config];
  };
}

Picker table_picker(Table table, const Recording& scored) {
  return selector_picker(make_selector(std::move(table)), scored);
}

std::vector<Outcome> score_picks(const Picker& picker, const Recording& scored) {
  std::vector<Outcome> outcomes;
  for (std::size_t t = 0; t < scored.trials.size(); ++t) {
    if (const auto outcome = score_trial(picker, scored, t)) outcomes.push_back(*outcome);
  }
  return outcomes;
}

std::vector<Outcome> score_parts(const Selector& selector, std::span<const GivenPart> parts,
                                 const std::string& name) {
  std::vector<Outcome> outcomes;
  for (const auto& [given, recording] : parts) {
    std::ranges::copy(score_picks(selector_picker(selector.given(given), recording), recording),
                      std::back_inserter(outcomes));
  }
  if (std::ranges::none_of(outcomes, &Outcome::scored))
    reject("{} has no timing of the table's pick on any shape", name);
  return outcomes;
}

Score summarise(std::span<const Outcome> outcomes) {
  Score score;
  std::vector<double> slowdowns;
  for (const Outcome& outcome : outcomes) {
    if (outcome.scored()) {
      slowdowns.push_back(outcome.slowdown());
    } else {
      ++(outcome.picked ? score.failed : score.unmeasured);
    }
  }
  score.shapes = slowdowns.size();
  if (slowdowns.empty()) return score;
  score.geomean = geometric_mean(slowdowns);
  score.p95 = quantile(slowdowns, 0.95);
  score.worst = std::ranges::max(slowdowns);
  return score;
}

std::vector<Outcome> cross_validate(const Recording& recording,
                                    const std::function<Picker(const Recording&)>& learn,
                                    std::size_t folds) {
  std::vector<std::size_t> usable = indices(recording.trials.size());
  std::erase_if(usable, [&](std::size_t t) { return !recording.trials[t].best(); });
  if (usable.size() < 2 * folds) return {};
  Random(1).shuffle(usable);
  std::vector<std::size_t> fold_of(recording.trials.size(), folds);
  for (std::size_t i = 0; i < usable.size(); ++i) fold_of[usable[i]] = i % folds;

  std::vector<Outcome> outcomes;
  for (std::size_t fold = 0; fold < folds; ++fold) {
    const Picker picker =
        learn(recording.with_trials([&](std::size_t t) { return fold_of[t] != fold; }));
    for (std::size_t i = fold; i < usable.size(); i += folds) {
      outcomes.push_back(score_trial(picker, recording, usable[i]).value());
    }
  }
  return outcomes;
}

double decision_ns(const Selector& selector, std::span<const Shape> shapes) {
  const auto timed = [&](const auto& typed) {
    std::vector<decltype(typed(shapes.front()))> all;
    for (const Shape& shape : shapes) all.push_back(typed(shape));
    return time_decisions(selector, all);
  };
  const Family::Kind kind = selector.family().kind;
  if (kind == Family::Kind::gemm) {
    return timed([](const Shape& s) { return GemmShape{s[0], s[1], s[2]}; });
  }
  if (kind == Family::Kind::attention) {
    return timed([](const Shape& s) {
      return AttentionShape{s[0], s[1], s[2], s[3], s[4], s[5], s[6] != 0};
    });
  }
  if (kind != Family::Kind::grouped_gemm) return timed([](const Shape& s) { return ShapeView(s); });
  std::vector<std::vector<std::int32_t>> histograms;
  return timed([&](const Shape& s) {
    return GroupedGemmShape{histograms.emplace_back(s.begin(), s.end() - 2), s[s.size() - 2],
                            s.back()};
  });
}

}  // namespace wavetune::detail
