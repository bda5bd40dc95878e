#include "fit/portfolio.hpp"

#include <algorithm>
#include <limits>

#include "family/sampler.hpp"
#include "select/predictor.hpp"
#include "wavetune/error.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kMostMeasuredShapes = 4000;
constexpr std::size_t kNearbyShapes = 4000;
constexpr std::size_t kMostBands = 32;
/// The log slowdown of a config that may not be picked; larger ones are cut to a little less.
constexpr float kBarred = 4;
/// A prediction that fills a hole is trusted this much less than a measurement.
constexpr float kHolePenalty = 1.02F;
/// A config must lower the mean slowdown by this to be worth compiling.
constexpr double kLeastGain = 4e-5;
/// Scoring more configs than the widest vector holds takes half as long again, and must pay for it.
constexpr std::size_t kOneVector = 16;
constexpr double kLeastSecondVectorGain = 1e-3;
constexpr float kNeighbourBandWeight = 0.3F;

/// Log slowdowns by config, then shape.
struct Losses {
  std::vector<std::vector<float>> by_config;
  std::vector<float> weights;
  std::vector<std::size_t> bands;
  std::vector<bool> measured;
};

/// By band, then config.
using Eligibility = std::vector<std::vector<bool>>;

Eligibility eligibility(const Recording& recording, std::size_t bands) {
  const std::size_t configs = recording.configs.size();
  std::vector<std::vector<int>> ran(bands, std::vector<int>(configs));
  auto failed = ran;
  for (const Trial& trial : recording.trials) {
    const std::size_t band =
        core::band_of(CoreShape::of_shape(recording.family, trial.shape).key(), bands);
    for (const Timing& timing : trial.timings)
      ++(timing.failed() ? failed : ran)[band][timing.config];
  }

  Eligibility eligible(bands, std::vector<bool>(configs));
  for (std::size_t band = 0; band < bands; ++band) {
    std::vector<int> runs(configs);
    std::vector<int> failures(configs);
    const auto any_ran = [&] { return std::ranges::max(runs) > 0; };
    for (std::size_t reach = 0; reach <= 1 || !any_ran(); ++reach) {
      for (const std::size_t other : {band - reach, band + reach}) {
        for (std::size_t c = 0; other < bands && c < configs; ++c) {
          runs[c] += ran[other][c];
          failures[c] += failed[other][c];
        }
      }
    }
    // Where every config failed on something, those that failed least must do.
    int fewest = std::numeric_limits<int>::max();
    for (std::size_t c = 0; c < configs; ++c) {
      if (runs[c] > 0) fewest = std::min(fewest, failures[c]);
    }
    for (std::size_t c = 0; c < configs; ++c)
      eligible[band][c] = runs[c] > 0 && failures[c] == fewest;
  }
  return eligible;
}

/// Measured times where there are any, and predictions, at the level of the best one, elsewhere.
std::vector<float> filled_times(const Trial& trial, std::vector<float> predicted_us) {
  const Timing best = trial.best().value();
  const float level = best.latency_us / predicted_us[best.config] * kHolePenalty;
  for (float& time_us : predicted_us) time_us *= level;
  for (const Timing& timing : trial.timings) predicted_us[timing.config] = timing.latency_us;
  return predicted_us;
}

Losses tabulate(const Recording& recording, std::span<const core::Curve> curves,
                std::span<const double> trial_weights, const Eligibility& eligible) {
  const Predictor predictor(recording.family, tilings(recording.family, recording.configs), curves);
  Losses losses{std::vector<std::vector<float>>(curves.size()), {}, {}, {}};
  const auto add = [&](const Shape& shape, const std::vector<float>& times_us, double weight,
                       bool measured) {
    const std::size_t band =
        core::band_of(CoreShape::of_shape(recording.family, shape).key(), eligible.size());
    float best_us = std::numeric_limits<float>::max();
    for (std::size_t c = 0; c < curves.size(); ++c) {
      if (eligible[band][c]) best_us = std::min(best_us, times_us[c]);
    }
    for (std::size_t c = 0; c < curves.size(); ++c) {
      losses.by_config[c].push_back(
          eligible[band][c] ? std::min(std::log(times_us[c] / best_us), kBarred / 2) : kBarred);
    }
    losses.weights.push_back(static_cast<float>(weight));
    losses.bands.push_back(band);
    losses.measured.push_back(measured);
  };

  ShapeSampler sampler(spanning(recording.family, recording.shapes()), 1);
  std::vector<std::size_t> trials = indices(recording.trials.size());
  std::erase_if(trials, [&](std::size_t t) { return !recording.trials[t].best(); });
  sampler.random().shuffle(trials);
  std::ranges::stable_sort(trials, std::greater{}, [&](std::size_t t) { return trial_weights[t]; });
  trials.resize(std::min(trials.size(), kMostMeasuredShapes));

  const std::size_t copies = std::max<std::size_t>(kNearbyShapes / trials.size(), 1);
  for (const std::size_t t : trials) {
    const Trial& trial = recording.trials[t];
    add(trial.shape, filled_times(trial, predictor.predict_us(trial.shape)), trial_weights[t],
        true);
    for (std::size_t i = 0; i < copies; ++i) {
      // A shape that the user weighted stands for its own layer, not for others like it.
      const Shape shape =
          sampler.near(trial.shape, trial_weights[t] > 1 ? ShapeSampler::Vary::load
                                                         : ShapeSampler::Vary::everything);
      try {
        add(shape, predictor.predict_us(shape), trial_weights[t] / static_cast<double>(copies),
            false);
      } catch (const InputError&) {
        continue;  // A custom family's formulas need not hold between the measured shapes.
      }
    }
  }
  return losses;
}

/// Greedy choice among `candidates`; at least one. A gain can only shrink as others are chosen, so
/// a candidate is looked at again only while its last gain could still be the largest.
std::vector<std::size_t> choose(const Losses& losses, std::span<const float> weights,
                                std::span<const std::size_t> candidates, std::size_t most,
                                double least_gain) {
  const double total_weight = std::reduce(weights.begin(), weights.end(), 1e-30);
  std::vector<float> current(weights.size(), kBarred);
  const auto gain_of = [&](std::size_t config) {
    double gain = 0;
    for (std::size_t s = 0; s < current.size(); ++s) {
      gain += weights[s] * std::max(current[s] - losses.by_config[config][s], 0.0F);
    }
    return gain / total_weight;
  };

  std::vector<double> bounds(candidates.size(), std::numeric_limits<double>::infinity());
  std::vector<std::size_t> chosen;
  while (chosen.size() < most) {
    const auto top = std::ranges::max_element(bounds);
    const std::size_t config = candidates[top - bounds.begin()];
    *top = gain_of(config);
    if (std::ranges::max(bounds) > *top) continue;
    if (*top <= least_gain && !chosen.empty()) break;
    chosen.push_back(config);
    for (std::size_t s = 0; s < current.size(); ++s) {
      current[s] = std::min(current[s], losses.by_config[config][s]);
    }
  }
  return chosen;
}

/// By how much the configs past the first vector lower the mean log slowdown that is predicted. On
/// measured times any config seems to gain, as noise lets it win now and then.
double second_vector_gain(const Losses& losses, std::span<const float> weights,
                          std::span<const std::size_t> configs) {
  double gain = 0;
  double total_weight = 1e-30;
  for (std::size_t s = 0; s < weights.size(); ++s) {
    if (losses.measured[s]) continue;
    const auto loss = [&](std::size_t config) { return losses.by_config[config][s]; };
    const auto least = [&](std::span<const std::size_t> among) {
      return loss(std::ranges::min(among, {}, loss));
    };
    gain += weights[s] * (least(configs.first(kOneVector)) - least(configs));
    total_weight += weights[s];
  }
  return gain / total_weight;
}

std::vector<std::size_t> shortlist(const Losses& losses, std::size_t band,
                                   const std::vector<bool>& eligible,
                                   std::vector<std::size_t> portfolio) {
  std::vector<float> weights = losses.weights;
  for (std::size_t s = 0; s < weights.size(); ++s) {
    const std::size_t distance = std::max(band, losses.bands[s]) - std::min(band, losses.bands[s]);
    // Far shapes only settle a band that has none of its own.
    weights[s] *= distance == 0 ? 1
                  : distance == 1
                      ? kNeighbourBandWeight
                      : std::pow(1e-4F, static_cast<float>(std::min<std::size_t>(distance, 6)));
  }
  if (std::ranges::any_of(portfolio, [&](std::size_t c) { return eligible[c]; })) {
    std::erase_if(portfolio, [&](std::size_t c) { return !eligible[c]; });
  }
  std::vector<std::size_t> chosen =
      choose(losses, weights, portfolio, core::kLanes, kLeastGain / 4);
  if (chosen.size() > kOneVector &&
      second_vector_gain(losses, weights, chosen) < kLeastSecondVectorGain) {
    chosen.resize(kOneVector);
  }
  return chosen;
}

}  // namespace

Portfolio choose_portfolio(const Recording& recording, std::span<const core::Curve> curves,
                           std::span<const double> trial_weights, std::size_t most_configs) {
  std::size_t bands = 1;
  for (const Trial& trial : recording.trials) {
    bands = std::max(
        bands,
        core::band_of(CoreShape::of_shape(recording.family, trial.shape).key(), kMostBands) + 1);
  }
  const Eligibility eligible = eligibility(recording, bands);
  const Losses losses = tabulate(recording, curves, trial_weights, eligible);

  Portfolio portfolio;
  portfolio.configs =
      choose(losses, losses.weights, indices(curves.size()), most_configs, kLeastGain);
  std::vector<std::vector<std::size_t>> lists;
  for (std::size_t band = 0; band < bands; ++band) {
    lists.push_back(shortlist(losses, band, eligible[band], portfolio.configs));
  }
  std::erase_if(portfolio.configs, [&](std::size_t c) {
    return std::ranges::none_of(lists,
                                [&](const auto& list) { return std::ranges::count(list, c) > 0; });
  });

  for (const std::size_t c : portfolio.configs) portfolio.model.curves.push_back(curves[c]);
  for (const std::vector<std::size_t>& list : lists) {
    std::vector<int>& band = portfolio.model.bands.emplace_back();
    for (const std::size_t c : list) {
      band.push_back(
          static_cast<int>(std::ranges::find(portfolio.configs, c) - portfolio.configs.begin()));
    }
  }
  return portfolio;
}

}  // namespace wavetune::detail
