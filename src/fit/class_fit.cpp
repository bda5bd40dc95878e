#include "fit/class_fit.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/numbers.hpp"
#include "fit/rules.hpp"
#include "fit/scoring.hpp"
#include "fit/wave_fit.hpp"
#include "select/predictor.hpp"

namespace wavetune::detail {
namespace {

/// Curves whose picks are within this mean log slowdown on their own shapes are left alone.
constexpr double kGoodEnough = 0.025;
constexpr std::size_t kLeastClassShapes = 12;
constexpr std::size_t kDeepest = 4;
constexpr std::size_t kInnerFolds = 3;
/// So many conditions get a real fit on each side.
constexpr std::size_t kTriedConditions = 2;
/// A model with more parts must lower the mean log slowdown by this, and by so many standard
/// errors.
constexpr double kLeastGain = 0.004;
constexpr double kLeastErrors = 1.5;

/// Log slowdowns by shape.
using Losses = std::map<Shape, double>;

Losses losses_of(const Recording& recording, std::span<const Outcome> outcomes) {
  Losses losses;
  for (const Outcome& outcome : outcomes) {
    const Trial& trial = recording.trials[outcome.trial];
    losses[trial.shape] = loss_of(trial, outcome.picked);
  }
  return losses;
}

double total(const Losses& losses) {
  double sum = 0;
  for (const auto& entry : losses) sum += entry.second;
  return sum;
}

bool clearly_better(const Losses& challenger, const Losses& holder) {
  const auto count = static_cast<double>(holder.size());
  const double gain = (total(holder) - total(challenger)) / count;
  double squares = 0;
  for (const auto& [shape, loss] : holder)
    squares += std::pow(loss - challenger.at(shape) - gain, 2);
  return gain > std::max(kLeastGain, kLeastErrors * std::sqrt(squares) / count);
}

/// Also true where most picks were not measured, as then there is no telling.
bool good_enough(const Table& plain, const Recording& recording) {
  const Score score = summarise(score_picks(table_picker(plain, recording), recording));
  return score.shapes < recording.trials.size() * 3 / 4 || std::log(score.geomean) < kGoodEnough;
}

Recording side_of(const Recording& recording, const core::Condition& condition, bool holds) {
  return recording.with_trials([&](std::size_t t) {
    return condition.holds(point_of(recording.family, recording.trials[t].shape).data()) == holds;
  });
}

/// The conditions under which the picks gain most if each config's curve is shifted on either side.
std::vector<core::Condition> promising_conditions(const Recording& all, const Device& device) {
  const Recording recording = with_contenders(all, kContenderSlowdown);
  const Predictor predictor(
      recording.family, tilings(recording.family, recording.configs),
      fit_curves(recording, device, std::vector(recording.trials.size(), 1.0)));
  std::vector<Shape> points;
  // By trial, then timing: the log of the predicted time, and of the measured one over it.
  std::vector<std::vector<std::pair<double, double>>> logs;
  for (const Trial& trial : recording.trials) {
    points.push_back(point_of(recording.family, trial.shape));
    const std::vector<float> predicted_us = predictor.predict_us(trial.shape);
    const double level = std::log(trial.best().value().latency_us);
    logs.emplace_back();
    for (const Timing& timing : trial.timings) {
      const double predicted = std::log(predicted_us[timing.config]);
      logs.back().emplace_back(predicted, level + loss_of(trial, timing) - predicted);
    }
  }

  const auto loss_with = [&](const core::Condition& condition) {
    // By config and side: the sum of the errors, and their count plus one.
    std::vector<std::pair<double, double>> shifts(2 * recording.configs.size(), {0, 1});
    const auto shift = [&](std::size_t t, std::size_t i) -> auto& {
      return shifts[2 * recording.trials[t].timings[i].config +
                    (condition.holds(points[t].data()) ? 1 : 0)];
    };
    for (std::size_t t = 0; t < logs.size(); ++t) {
      for (std::size_t i = 0; i < logs[t].size(); ++i) {
        shift(t, i).first += logs[t][i].second;
        ++shift(t, i).second;
      }
    }
    double loss = 0;
    for (std::size_t t = 0; t < logs.size(); ++t) {
      const std::size_t picked = std::ranges::min(indices(logs[t].size()), {}, [&](std::size_t i) {
        return logs[t][i].first + shift(t, i).first / shift(t, i).second;
      });
      loss += loss_of(recording.trials[t], recording.trials[t].timings[picked]);
    }
    return loss;
  };
  std::multimap<double, core::Condition> ranked;
  for (const core::Condition& condition : candidate_conditions(points, kLeastClassShapes)) {
    ranked.emplace(loss_with(condition), condition);
  }
  // One of each test and dimension, as the runner-up is otherwise the winner's neighbour.
  std::vector<core::Condition> best;
  std::set<std::pair<std::size_t, core::Condition::Test>> kinds;
  for (const auto& [loss, condition] : ranked) {
    if (best.size() < kTriedConditions && kinds.emplace(condition.dimension, condition.test).second)
      best.push_back(condition);
  }
  return best;
}

class ClassFit {
 public:
  ClassFit(const Recording& recording, const PlainFit& fit_plain, const Table& plain)
      : table(plain), fit_plain_(fit_plain) {
    table.configs.clear();
    table.model = ClassModel();
    grow(recording, plain, validated(recording), {}, 0);
  }

  Table table;

 private:
  /// The better way to serve some shapes without parting them further.
  struct Leaf {
    Losses losses;
    bool by_rules = false;
  };

  [[nodiscard]] Leaf validated(const Recording& recording) const {
    const auto by_curves = [&](const Recording& part) {
      return table_picker(fit_plain_(part), recording);
    };
    const auto by_rules = [](const Recording& part) -> Picker {
      return [rules = learn_rules(part), family = part.family](const Shape& shape) {
        const Point point = point_of(family, shape);
        const auto holds = [&](const core::Condition& each) { return each.holds(point.data()); };
        return std::ranges::find_if(
                   rules,
                   [&](const Rule& rule) { return std::ranges::all_of(rule.conditions, holds); })
            ->config;
      };
    };
    Losses curves = losses_of(recording, cross_validate(recording, by_curves, kInnerFolds));
    Losses rules = losses_of(recording, cross_validate(recording, by_rules, kInnerFolds));
    return clearly_better(rules, curves) ? Leaf{std::move(rules), true}
                                         : Leaf{std::move(curves), false};
  }

  void grow(const Recording& recording, const Table& plain, const Leaf& leaf,
            const std::vector<core::Condition>& conditions, std::size_t depth) {
    std::optional<core::Condition> best;
    std::array<Leaf, 2> best_sides;
    Losses least = leaf.losses;
    if (depth < kDeepest && !good_enough(plain, recording)) {
      for (const core::Condition& condition : promising_conditions(recording, plain.device)) {
        std::array sides{validated(side_of(recording, condition, true)),
                         validated(side_of(recording, condition, false))};
        Losses both = sides[0].losses;
        both.insert(sides[1].losses.begin(), sides[1].losses.end());
        if (!clearly_better(both, leaf.losses) || total(both) >= total(least)) continue;
        best = condition;
        best_sides = std::move(sides);
        least = std::move(both);
      }
    }
    if (!best)
      return leaf.by_rules ? add_rules(recording, conditions)
                           : add_classes(table, plain, {}, conditions);
    for (const bool holds : {true, false}) {
      std::vector<core::Condition> own = conditions;
      if (holds) own.push_back(*best);
      const Recording side = side_of(recording, *best, holds);
      grow(side, fit_plain_(side), best_sides[holds ? 0 : 1], own, depth + 1);
    }
  }

  /// A rule's config still gets a curve, for the time that a pick predicts.
  void add_rules(const Recording& recording, std::span<const core::Condition> conditions) {
    for (const Rule& rule : learn_rules(recording)) {
      const Recording own = recording.with_configs({&recording.configs[rule.config], 1});
      Table fixed;
      fixed.configs = own.configs;
      const WaveModel model{fit_curves(own, table.device, std::vector(own.trials.size(), 1.0)),
                            {{0}}};
      fixed.model = ClassModel{{{{}, rule.conditions, {0}, model}}};
      add_classes(table, fixed, {}, conditions);
    }
  }

  const PlainFit& fit_plain_;
};

std::vector<Config> most_picked(const Table& table, const Recording& recording, std::size_t count) {
  std::vector<std::size_t> picks(recording.configs.size());
  const Picker picker = table_picker(table, recording);
  for (const Trial& trial : recording.trials) ++picks[picker(trial.shape).value()];
  std::vector<std::size_t> order = indices(picks.size());
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t c) { return picks[c]; });
  std::vector<Config> configs;
  for (const std::size_t c : std::span(order).first(count)) configs.push_back(recording.configs[c]);
  return configs;
}

}  // namespace

Table fit_in_classes(const Recording& all, const PlainFit& fit_plain, std::size_t most_configs) {
  Table plain = fit_plain(all);
  const Recording recording =
      all.with_trials([&](std::size_t t) { return all.trials[t].best().has_value(); });
  if (recording.trials.size() < 2 * kLeastClassShapes || most_configs == 1 ||
      good_enough(plain, recording))
    return plain;
  Table table = ClassFit(recording, fit_plain, plain).table;
  if (table.configs.size() > most_configs) {
    return fit_in_classes(all.with_configs(most_picked(table, recording, most_configs)), fit_plain,
                          most_configs);
  }
  const bool is_plain = classes_of(table).size() == 1 && table.configs == plain.configs;
  return is_plain ? plain : table;
}

void add_classes(Table& whole, const Table& part, const Config& given,
                 std::span<const core::Condition> conditions) {
  for (ClassModel::Class& each : classes_of(part)) {
    each.given = given;
    each.conditions.insert(each.conditions.begin(), conditions.begin(), conditions.end());
    for (int& index : each.configs) {
      const Config& config = part.configs[index];
      index = static_cast<int>(std::ranges::find(whole.configs, config) - whole.configs.begin());
      if (index == std::ssize(whole.configs)) whole.configs.push_back(config);
    }
    std::get<ClassModel>(whole.model).classes.push_back(std::move(each));
  }
}

std::string describe_classes(const Table& table) {
  std::set<std::string> tests;
  std::size_t fixed = 0;
  const std::vector<ClassModel::Class> classes = classes_of(table);
  for (const ClassModel::Class& each : classes) {
    fixed += each.configs.size() == 1 ? 1 : 0;
    for (const auto& [dimension, test, value] : each.conditions) {
      tests.insert(fmt::format("the {} of {}",
                               test == core::Condition::kAtMost ? "size" : "alignment",
                               table.family.dimensions[dimension].name));
    }
  }
  if (tests.empty()) return "";
  return fmt::format(
      "one curve for each config does not fit these timings, so shapes fall into {} classes by {}; "
      "{} of them have one fixed config",
      classes.size(), fmt::join(tests, ", "), fixed);
}

}  // namespace wavetune::detail
