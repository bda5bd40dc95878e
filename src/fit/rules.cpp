#include "fit/rules.hpp"

#include <algorithm>
#include <set>

#include "base/numbers.hpp"
#include "family/shapes.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kEdgesPerDimension = 16;
constexpr std::int64_t kLargestAlignment = 128;
constexpr double kFailedLoss = 4;

constexpr std::size_t kDeepest = 7;
constexpr std::size_t kLeastLeafShapes = 3;
/// In log slowdown, summed over the shapes of the node.
constexpr double kLeastGain = 0.15;

class Tree {
 public:
  explicit Tree(const Recording& recording) : configs_(recording.configs.size()) {
    for (const Trial& trial : recording.trials) {
      points_.push_back(point_of(recording.family, trial.shape));
      std::vector<double>& losses =
          losses_.emplace_back(configs_, loss_of(trial, std::nullopt) + 1e-3);
      for (const Timing& timing : trial.timings) losses[timing.config] = loss_of(trial, timing);
    }
    grow(indices(points_.size()), {}, 0);
  }

  std::vector<Rule> rules;

 private:
  using Trials = std::vector<std::size_t>;

  /// The least total loss of one config, and that config.
  [[nodiscard]] std::pair<double, std::size_t> best_fixed(const Trials& trials) const {
    std::vector<double> totals(configs_);
    for (const std::size_t t : trials) {
      for (std::size_t c = 0; c < configs_; ++c) totals[c] += losses_[t][c];
    }
    const auto least = std::ranges::min_element(totals);
    return {*least, least - totals.begin()};
  }

  [[nodiscard]] std::pair<Trials, Trials> sides(const Trials& trials,
                                                const core::Condition& condition) const {
    std::pair<Trials, Trials> parted;
    for (const std::size_t t : trials)
      (condition.holds(points_[t].data()) ? parted.first : parted.second).push_back(t);
    return parted;
  }

  void grow(const Trials& trials, std::vector<core::Condition> conditions, std::size_t depth) {
    const auto [whole, config] = best_fixed(trials);
    std::vector<Shape> points;
    for (const std::size_t t : trials) points.push_back(points_[t]);
    std::optional<core::Condition> best;
    double least = whole - kLeastGain;
    for (const core::Condition& condition : candidate_conditions(points, kLeastLeafShapes)) {
      if (depth == kDeepest || least <= 0) break;
      const auto [yes, no] = sides(trials, condition);
      const double loss = best_fixed(yes).first + best_fixed(no).first;
      if (loss >= least) continue;
      least = loss;
      best = condition;
    }
    if (!best) {
      rules.push_back({std::move(conditions), config});
      return;
    }
    const auto [yes, no] = sides(trials, *best);
    std::vector<core::Condition> narrower = conditions;
    narrower.push_back(*best);
    grow(yes, std::move(narrower), depth + 1);
    grow(no, std::move(conditions), depth + 1);
  }

  std::size_t configs_;
  std::vector<Shape> points_;
  /// By trial, then config.
  std::vector<std::vector<double>> losses_;
};

}  // namespace

std::vector<core::Condition> candidate_conditions(std::span<const Shape> points,
                                                  std::size_t least_side) {
  std::vector<core::Condition> all;
  if (points.size() < 2 * least_side) return all;
  for (std::size_t dimension = 0; dimension < points.front().size(); ++dimension) {
    std::vector<std::int64_t> values;
    for (const Shape& point : points) values.push_back(point[dimension]);
    std::ranges::sort(values);
    // Of two tests that part the points alike, the first is kept.
    std::set<std::pair<core::Condition::Test, std::size_t>> seen;
    const auto add = [&](core::Condition::Test test, std::int64_t value) {
      const core::Condition condition{dimension, test, value};
      const std::size_t count = std::ranges::count_if(
          points, [&](const Shape& point) { return condition.holds(point.data()); });
      if (std::min(count, points.size() - count) >= least_side && seen.emplace(test, count).second)
        all.push_back(condition);
    };
    // The greatest alignment first: a shape that is less aligned than those seen may be slow.
    for (std::int64_t multiple = kFullAlignment; multiple > 1; multiple /= 2)
      add(core::Condition::kMultipleOf, multiple);
    for (std::int64_t multiple = 2 * kFullAlignment; multiple <= kLargestAlignment; multiple *= 2)
      add(core::Condition::kMultipleOf, multiple);
    for (std::size_t i = 1; i < kEdgesPerDimension; ++i)
      add(core::Condition::kAtMost, values[values.size() * i / kEdgesPerDimension]);
    // Cliffs tend to lie at powers of two.
    for (int bits = 0; bits < 62 && std::int64_t{1} << bits < values.back(); ++bits)
      add(core::Condition::kAtMost, std::int64_t{1} << bits);
  }
  return all;
}

double loss_of(const Trial& trial, std::optional<Timing> timing) {
  const float best_us = trial.best().value().latency_us;
  if (timing) return std::min<double>(std::log(timing->latency_us / best_us), kFailedLoss);
  float slowest_us = best_us;
  for (const Timing& other : trial.timings) {
    if (!other.failed()) slowest_us = std::max(slowest_us, other.latency_us);
  }
  return std::min<double>(std::log(slowest_us / best_us), kFailedLoss);
}

std::vector<Rule> learn_rules(const Recording& recording) { return Tree(recording).rules; }

}  // namespace wavetune::detail
