#include "fit/prior.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "family/sampler.hpp"
#include "fit/least_squares.hpp"
#include "fit/shared_curve.hpp"
#include "select/predictor.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kPriorShapes = 200;
/// The prior counts as this many measured shapes, if it errs by no more than this in log time.
constexpr double kWorthShapes = 30;
constexpr double kTrustedError = 0.04;
/// Worth less, it is left out: even light trials sway the fit if they are far off.
constexpr double kLeastWorthShapes = 2;
/// From so many measured shapes on, it counts for nothing.
constexpr double kForgottenShapes = 600;
/// The shared curve is fitted on at most so many shapes.
constexpr std::size_t kSharedShapes = 100;
/// A config that the prior did not keep took at least this much of its pick's time.
constexpr double kNotKept = 1.03;
/// And this much more, if it was kept for other classes only: it may fall off a cliff in this one.
constexpr double kKeptElsewhere = 2;
/// For a correction that several configs share, and for that of one.
constexpr double kSharedRidge = 5;
constexpr double kOwnRidge = 10;
/// A timing this far (in log) from its shape's best counts half: in the shared curve, and in the
/// corrections.
constexpr double kSharedGap = 0.6;
constexpr double kGap = 0.3;

using Features = std::array<double, core::kCorrections>;

/// One config on one shape.
struct Guess {
  double log_us = 0;
  Features features{};
};

double weight_of(double time_us, double best_us, double half_gap) {
  return 0.02 + 1 / (1 + std::pow(std::log(time_us / best_us) / half_gap, 2));
}

/// Of the recording's configs, if they ran on `device` and not on the GPU of `measured_sms`.
std::vector<Occupancy> occupancies(const Recording& recording, int measured_sms,
                                   const Device& device) {
  std::vector<Occupancy> all;
  for (std::size_t c = 0; c < recording.configs.size(); ++c) {
    Resources resources = recording.resources[c];
    resources.wave_blocks =
        static_cast<int>(std::int64_t{resources.wave_blocks} * device.sms / measured_sms);
    all.push_back(possible_occupancies(device, recording.configs[c], resources).front());
  }
  return all;
}

/// Guesses at the recording's configs. A shared curve is fitted to the prior's predictions, and
/// then moved to the measured times. What the prior knows beyond its shared curve comes along as
/// hints.
class Lender {
 public:
  Lender(const Recording& recording, const Selector& prior, const Device& device)
      : recording_(recording),
        prior_(PreparedTable::of(prior)),
        predictor_(recording.family, tilings(recording.family, recording.configs)),
        occupancies_(occupancies(recording, device.sms, device)),
        there_(recording, occupancies(recording, device.sms, prior_.table().device)),
        here_(recording, occupancies_) {
    for (const Config& config : recording.configs) {
      const auto agrees = [&](const Config& theirs) {
        return std::ranges::all_of(theirs.entries(), [&](const Config::Entry& entry) {
          return *config.find(entry.first) == entry.second;
        });
      };
      in_prior_.push_back(std::ranges::find_if(prior.configs(), agrees) - prior.configs().begin());
    }
    for (const ClassModel::Class& own : prior_.classes()) {
      std::vector<Tiling> tiles;
      for (const int config : own.configs) tiles.push_back(prior_.tiling(config));
      class_predictors_.try_emplace(&own, recording.family, tiles, own.model.curves);
    }
    if (const auto samples = prior_samples(); !samples.empty()) there_.fit(samples);
    here_.fit(measured_samples(), there_.is_fitted() ? &there_ : nullptr);
  }

  /// One for each config.
  [[nodiscard]] std::vector<Guess> guesses(const Shape& shape) const {
    std::vector<Guess> all;
    for (const SharedCurve::Run& run : runs(shape)) {
      Guess& guess = all.emplace_back(Guess{here_.log_us(run)});
      const auto [sms, resident] = occupancies_[run.config];
      core::for_each_correction(run.work, core::waves_of(run.work.blocks, sms, resident),
                                [&](int index, float value) { guess.features[index] = value; });
    }
    return all;
  }

 private:
  /// By the prior's index, with one entry more. 0 for a config that the shape's class lacks.
  [[nodiscard]] std::vector<double> prior_times_us(const Shape& shape) const {
    const ClassModel::Class& own = *prior_.class_of(shape);
    const std::vector<float> predicted_us = class_predictors_.at(&own).predict_us(shape);
    std::vector<double> times_us(prior_.table().configs.size() + 1);
    for (std::size_t i = 0; i < own.configs.size(); ++i) times_us[own.configs[i]] = predicted_us[i];
    return times_us;
  }

  /// The hints are how a kept config differs from the shared curve, what it takes to make another
  /// one lose, and the cliff of one that was kept for other classes only.
  [[nodiscard]] std::vector<SharedCurve::Run> runs(const Shape& shape) const {
    const double best_us = prior_.pick(shape).predicted_us;
    const std::vector<double> times_us = prior_times_us(shape);
    const Table& table = prior_.table();
    std::vector<SharedCurve::Run> all;
    for (const core::Work<float>& work : predictor_.work(shape)) {
      SharedCurve::Run& run = all.emplace_back(SharedCurve::Run{all.size(), work});
      if (!there_.is_fitted()) continue;
      const std::size_t theirs = in_prior_[run.config];
      const double shared = there_.log_us(run);
      if (times_us[theirs] > 0) {
        run.hints[0] = std::log(std::max(times_us[theirs], best_us)) - shared;
      } else if (recording_.resources[run.config].shared_bytes <=
                 table.device.shared_bytes_per_block) {
        run.hints[1] = std::max(std::log(best_us * kNotKept) - shared, 0.0);
        run.hints[2] = theirs < table.configs.size() ? std::log(kKeptElsewhere) : 0;
      }
    }
    return all;
  }

  [[nodiscard]] std::vector<SharedCurve::Sample> prior_samples() const {
    std::vector<SharedCurve::Sample> samples;
    ShapeSampler sampler(prior_.table().family, 8);
    for (std::size_t i = 0; i < kSharedShapes; ++i) {
      const Shape shape = sampler.anywhere(ShapeSampler::Widths::often_aligned);
      try {
        const double best_us = prior_.pick(shape).predicted_us;
        const std::vector<double> times_us = prior_times_us(shape);
        const std::vector<core::Work<float>> work = predictor_.work(shape);
        for (std::size_t c = 0; c < work.size(); ++c) {
          const double time_us = times_us[in_prior_[c]];
          if (time_us < 0.999 * best_us) continue;
          samples.push_back(
              {{c, work[c]}, std::log(time_us), weight_of(time_us, best_us, kSharedGap)});
        }
      } catch (const InputError&) {
        continue;  // A custom family's formulas need not hold between the measured shapes.
      }
    }
    return samples;
  }

  [[nodiscard]] std::vector<SharedCurve::Sample> measured_samples() const {
    std::vector<SharedCurve::Sample> samples;
    std::size_t seen = 0;
    for (const Trial& trial : recording_.trials) {
      const auto best = trial.best();
      if (!best || seen++ % (recording_.trials.size() / kSharedShapes + 1) != 0) continue;
      const std::vector<SharedCurve::Run> all = runs(trial.shape);
      for (const Timing& timing : trial.timings) {
        if (timing.failed()) continue;
        samples.push_back({all[timing.config], std::log(timing.latency_us),
                           weight_of(timing.latency_us, best->latency_us, kSharedGap)});
      }
    }
    return samples;
  }

  const Recording& recording_;
  const PreparedTable& prior_;
  std::map<const ClassModel::Class*, Predictor> class_predictors_;
  Predictor predictor_;
  std::vector<Occupancy> occupancies_;
  /// For each config, its index among the prior's, or their number if it is none of them.
  std::vector<std::size_t> in_prior_;
  SharedCurve there_;
  SharedCurve here_;
};

/// How the measured times differ from the guesses, as a sum of linear terms: one that all configs
/// share, one for each value of each parameter, and one for each config.
class Correction {
 public:
  Correction(const Recording& recording, const Lender& lender)
      : groups_of_(recording.configs.size()) {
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
        rows_.push_back({guesses[timing.config].features,
                         std::log(timing.latency_us) - guesses[timing.config].log_us,
                         weight_of(timing.latency_us, best->latency_us, kGap)});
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

ShapeWeights add_prior_trials(Recording& recording, const Selector& prior, const Device& device,
                              bool every_class) {
  const double fade = 1 - static_cast<double>(recording.trials.size()) / kForgottenShapes;
  const auto ran = [](const Trial& trial) { return trial.best().has_value(); };
  if (fade <= 0 || std::ranges::none_of(recording.trials, ran)) return {};
  const Lender lender(recording, prior, device);
  const Correction correction(recording, lender);

  // Nothing is assumed of a config that has failed here, or has not run.
  std::vector<int> runs(recording.configs.size());
  for (const Trial& trial : recording.trials) {
    for (const Timing& timing : trial.timings)
      runs[timing.config] += timing.failed() ? -static_cast<int>(kForgottenShapes) : 1;
  }
  const double trust =
      std::min(1.0, std::pow(kTrustedError / std::max(correction.error(), 1e-9), 2));
  const double worth = kWorthShapes * trust * fade;
  if (worth < kLeastWorthShapes) return {};
  const PreparedTable& prepared = PreparedTable::of(prior);
  std::set<const ClassModel::Class*> measured;
  for (const Trial& trial : recording.trials) measured.insert(prepared.class_of(trial.shape));
  ShapeWeights weights;
  ShapeSampler sampler(prior.family(), 7);
  for (std::size_t i = 0; i < kPriorShapes; ++i) {
    Trial trial{sampler.anywhere(ShapeSampler::Widths::often_aligned), {}};
    if (std::ranges::count(recording.trials, trial.shape, &Trial::shape) > 0) continue;
    if (!every_class && !measured.contains(prepared.class_of(trial.shape))) continue;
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
    weights[trial.shape] = worth / kPriorShapes;
    recording.trials.push_back(std::move(trial));
  }
  return weights;
}

}  // namespace wavetune::detail
