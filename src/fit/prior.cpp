#include "fit/prior.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.hpp"
#include "family/sampler.hpp"
#include "fit/least_squares.hpp"
#include "select/predictor.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kPriorShapes = 200;
/// The prior counts as this many measured shapes, if it errs by no more than this in log time.
constexpr double kWorthShapes = 15;
constexpr double kTrustedError = 0.04;
/// From so many measured shapes on, it counts for nothing.
constexpr double kForgottenShapes = 600;
/// A config that the prior did not keep is taken to be this much slower than its likest one.
constexpr double kNotKept = 1.1;
/// Or this much, if it was kept for other classes only: it may fall off a cliff in this one.
constexpr double kKeptElsewhere = 2;
/// For a correction that several configs share, and for that of one.
constexpr double kSharedRidge = 10;
constexpr double kOwnRidge = 20;
/// A timing this far (in log) from its shape's best counts half.
constexpr double kGap = 0.3;

using Features = std::array<double, core::kCorrections>;

/// One config on one shape.
struct Guess {
  double log_us = 0;
  Features features{};
};

double unlikeness(const Config& one, const Config& other, const Config& tile) {
  double sum = 0;
  for (const auto& [name, value] : one.entries()) {
    const Config::Value* theirs = other.find(name);
    if (theirs == nullptr || *theirs == value) continue;
    const bool numbers = value.index() == 0 && theirs->index() == 0;
    const double gap =
        numbers ? std::fabs(std::asinh(std::get<0>(value)) - std::asinh(std::get<0>(*theirs))) : 1;
    sum += gap * (tile.find(name) != nullptr ? 4 : 1);
  }
  return sum;
}

/// The prior's curves, lent to the recording's configs.
class Lender {
 public:
  Lender(const Recording& recording, const Selector& prior, const Device& device)
      : prior_(scaled_to(table_of(prior), device)),
        sms_(static_cast<float>(device.sms)),
        configs_(recording.configs),
        family_(recording.family) {}

  /// One for each config.
  std::vector<Guess> guesses(const Shape& shape) {
    const Lent& lent = lent_to(*prior_.class_of(shape));
    const std::vector<float> times_us = lent.predictor.predict_us(shape);
    const std::vector<core::Work<float>> work = lent.predictor.work(shape);
    std::vector<Guess> all(times_us.size());
    for (std::size_t c = 0; c < all.size(); ++c) {
      all[c].log_us = std::log(times_us[c] * lent.factors[c]);
      const auto waves = core::waves_of(work[c].blocks, 1 / sms_, 1.0F, 1 / sms_);
      core::for_each_correction(work[c], waves,
                                [&](int index, float value) { all[c].features[index] = value; });
    }
    return all;
  }

 private:
  struct Lent {
    Predictor predictor;
    std::vector<double> factors;
  };

  const Lent& lent_to(const ClassModel::Class& own) {
    if (const auto known = lent_.find(&own); known != lent_.end()) return known->second;
    std::vector<core::Curve> curves;
    std::vector<double> factors;
    std::vector<Tiling> tiles;
    for (const Config& config : configs_) {
      const Config tile = macro_of(family_, config);
      const auto distance = [&](int theirs) {
        return unlikeness(config, prior_.table().configs[theirs], tile);
      };
      const auto likest = std::ranges::min_element(own.configs, {}, distance);
      curves.push_back(own.model.curves[likest - own.configs.begin()]);
      tiles.push_back(prior_.tiling(*likest));
      const bool kept = std::ranges::count(prior_.table().configs, config) > 0;
      factors.push_back(distance(*likest) == 0 ? 1 : kept ? kKeptElsewhere : kNotKept);
    }
    return lent_.emplace(&own, Lent{{family_, tiles, curves}, factors}).first->second;
  }

  PreparedTable prior_;
  float sms_;
  std::vector<Config> configs_;
  Family family_;
  std::map<const ClassModel::Class*, Lent> lent_;
};

/// How the measured times differ from the guesses, as a sum of linear terms: one that all configs
/// share, one for each value of each parameter, and one for each config.
class Correction {
 public:
  Correction(const Recording& recording, Lender& lender) : groups_of_(recording.configs.size()) {
    std::map<std::string, std::size_t> group_of;
    for (std::size_t c = 0; c < recording.configs.size(); ++c) {
      const Config& config = recording.configs[c];
      std::vector<std::string> names{"", "tile " + to_string(macro_of(recording.family, config))};
      for (const Config::Entry& entry : config.entries()) names.push_back(to_string(Config{entry}));
      names.push_back("only " + to_string(config));
      for (const std::string& name : names) {
        const auto [entry, is_new] = group_of.emplace(name, groups_.size());
        if (is_new) groups_.push_back({name.starts_with("only ") ? kOwnRidge : kSharedRidge});
        groups_of_[c].push_back(entry->second);
      }
    }
    // The rows of each trial.
    std::vector<std::vector<std::size_t>> trials;
    for (const Trial& trial : recording.trials) {
      const auto best = trial.best();
      if (!best) continue;
      const std::vector<Guess> guesses = lender.guesses(trial.shape);
      trials.emplace_back();
      for (const Timing& timing : trial.timings) {
        if (timing.failed()) continue;
        for (const std::size_t group : groups_of_[timing.config])
          groups_[group].rows.push_back(rows_.size());
        trials.back().push_back(rows_.size());
        const double gap = std::log(timing.latency_us / best->latency_us) / kGap;
        rows_.push_back({guesses[timing.config].features,
                         std::log(timing.latency_us) - guesses[timing.config].log_us,
                         0.02 + 1 / (1 + gap * gap)});
      }
    }
    for (int pass = 0; pass < 6; ++pass) {
      for (Group& group : groups_) {
        refit(group);
        if (&group == groups_.data())
          std::ranges::for_each(trials, [&](const auto& rows) { centre(rows); });
      }
    }
  }

  [[nodiscard]] double corrected_us(std::size_t config, const Guess& guess) const {
    double log_us = guess.log_us;
    for (const std::size_t group : groups_of_[config])
      log_us += dot(groups_[group].slopes, guess.features);
    return std::exp(log_us);
  }

  /// The typical size of what is left, in log time.
  [[nodiscard]] double error() const {
    double sum = 0;
    double weights = 1e-9;
    for (const Row& row : rows_) {
      sum += row.weight * std::fabs(row.error);
      weights += row.weight;
    }
    return sum / weights;
  }

 private:
  struct Row {
    Features features;
    double error;
    double weight;
  };
  struct Group {
    double ridge;
    std::vector<std::size_t> rows;
    std::vector<double> slopes = std::vector<double>(core::kCorrections);
  };

  void refit(Group& group) {
    LeastSquares problem(core::kCorrections);
    for (const std::size_t i : group.rows) {
      Row& row = rows_[i];
      problem.add(row.features, row.error += dot(group.slopes, row.features), row.weight);
    }
    problem.pull_towards({}, group.ridge);
    group.slopes = problem.solve();
    for (const std::size_t i : group.rows) rows_[i].error -= dot(group.slopes, rows_[i].features);
  }

  /// What all of a shape's timings share decides no pick.
  void centre(std::span<const std::size_t> rows) {
    double sum = 0;
    double weights = 0;
    for (const std::size_t i : rows) {
      sum += rows_[i].weight * rows_[i].error;
      weights += rows_[i].weight;
    }
    for (const std::size_t i : rows) rows_[i].error -= sum / weights;
  }

  std::vector<Row> rows_;
  std::vector<Group> groups_;
  std::vector<std::vector<std::size_t>> groups_of_;
};

}  // namespace

void validate_prior(const Selector& prior, const Family& family, std::span<const Config> configs) {
  const Table& table = table_of(prior);
  if (table.family.kind != family.kind || shape_columns(table.family) != shape_columns(family)) {
    reject("the prior is a table for {} ({}), not for {} ({})", family_name(table.family.kind),
           fmt::join(shape_columns(table.family), ", "), family_name(family.kind),
           fmt::join(shape_columns(family), ", "));
  }
  if (classes_of(table).empty()) reject("a table of the paper's model cannot be a prior");
  const auto shared = [&](const Config::Entry& entry) {
    return configs.front().find(entry.first) != nullptr;
  };
  if (!std::ranges::all_of(table.configs.front().entries(), shared)) {
    reject("the prior is for another kernel: its configs are such as [{}], not [{}]",
           to_string(table.configs.front()), to_string(configs.front()));
  }
}

ShapeWeights add_prior_trials(Recording& recording, const Selector& prior, const Device& device) {
  const double fade = 1 - static_cast<double>(recording.trials.size()) / kForgottenShapes;
  if (fade <= 0) return {};
  Lender lender(recording, prior, device);
  const Correction correction(recording, lender);

  // Nothing is assumed of a config that has failed here, or has not run.
  std::vector<int> runs(recording.configs.size());
  for (const Trial& trial : recording.trials) {
    for (const Timing& timing : trial.timings)
      runs[timing.config] += timing.failed() ? -static_cast<int>(kForgottenShapes) : 1;
  }
  const double trust =
      std::min(1.0, std::pow(kTrustedError / std::max(correction.error(), 1e-9), 2));
  ShapeWeights weights;
  ShapeSampler sampler(prior.family(), 7);
  for (std::size_t i = 0; i < kPriorShapes; ++i) {
    Trial trial{sampler.anywhere(ShapeSampler::Widths::often_aligned), {}};
    if (std::ranges::count(recording.trials, trial.shape, &Trial::shape) > 0) continue;
    try {
      const std::vector<Guess> guesses = lender.guesses(trial.shape);
      for (std::uint32_t c = 0; c < guesses.size(); ++c) {
        if (runs[c] > 0)
          trial.timings.push_back({c, static_cast<float>(correction.corrected_us(c, guesses[c]))});
      }
    } catch (const InputError&) {
      continue;  // A custom family's formulas need not hold between the measured shapes.
    }
    if (trial.timings.empty()) continue;
    weights[trial.shape] = kWorthShapes * trust * fade / kPriorShapes;
    recording.trials.push_back(std::move(trial));
  }
  return weights;
}

}  // namespace wavetune::detail
