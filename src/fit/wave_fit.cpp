#include "fit/wave_fit.hpp"

#include <algorithm>
#include <limits>
#include <optional>

#include "base/numbers.hpp"
#include "fit/curve_fit.hpp"
#include "fit/parallel.hpp"
#include "select/predictor.hpp"

namespace wavetune::detail {
namespace {

/// A timing this far (in log) from its shape's best counts half.
constexpr double kContenderGap = 0.1;
constexpr double kLeastWeight = 0.01;
/// Shrinks the offset of a shape with few timings.
constexpr double kOffsetPrior = 0.3;

std::vector<std::vector<Observation>> observe(const Recording& recording,
                                              const std::vector<Tiling>& tiles,
                                              std::span<const double> trial_weights) {
  const Predictor predictor(recording.family, tiles);
  std::vector<std::vector<Observation>> by_config(recording.configs.size());
  for (std::size_t t = 0; t < recording.trials.size(); ++t) {
    const Trial& trial = recording.trials[t];
    const auto best = trial.best();
    if (!best) continue;
    const std::vector<core::Work<float>> work = predictor.work(trial.shape);
    for (const Timing& timing : trial.timings) {
      if (timing.failed()) continue;
      const double gap = std::log(timing.latency_us / best->latency_us) / kContenderGap;
      by_config[timing.config].push_back({t, work[timing.config], std::log(timing.latency_us),
                                          trial_weights[t] * (kLeastWeight + 1 / (1 + gap * gap))});
    }
  }
  return by_config;
}

/// For each config, half the time that one loop iteration would take at the best rate that any
/// config reached. A custom family's iterations have no known size, so each config stands alone.
std::vector<double> least_steps_us(const std::vector<std::vector<Observation>>& by_config,
                                   const std::vector<Tiling>& tiles, const Family& family,
                                   int sms) {
  std::vector<double> steps_us;
  std::vector<double> volumes;
  double best_rate = std::numeric_limits<double>::infinity();
  for (std::size_t c = 0; c < by_config.size(); ++c) {
    double step_us = std::numeric_limits<double>::infinity();
    for (const Observation& observation : by_config[c]) {
      const double steps =
          std::ceil(observation.work.blocks / static_cast<double>(sms)) * observation.work.loops;
      step_us = std::min(step_us, std::exp(observation.log_latency) / steps);
    }
    const core::Tile& tile = tiles[c].tile();
    volumes.push_back(static_cast<double>(tile.m * tile.n * tile.k));
    best_rate = std::min(best_rate, step_us / volumes.back());
    steps_us.push_back(step_us / 100);
  }
  if (descriptor_of(family).tile.empty()) return steps_us;
  for (std::size_t c = 0; c < steps_us.size(); ++c) steps_us[c] = best_rate * volumes[c] / 2;
  return steps_us;
}

CurveFit first_fit(const std::vector<Observation>& observations,
                   std::span<const Occupancy> occupancies, double least_step_us,
                   std::span<const double> offsets) {
  std::optional<CurveFit> best;
  for (const Occupancy& occupancy : occupancies) {
    CurveFit fit(observations, occupancy.sms, occupancy.resident, least_step_us);
    fit.fit_terms(offsets, occupancies.size() == 1 ? 15 : 8);
    if (!best || fit.misfit() < best->misfit()) best = std::move(fit);
  }
  return std::move(best.value());
}

std::vector<double> shared_offsets(const std::vector<std::optional<CurveFit>>& fits,
                                   std::size_t trials) {
  std::vector<double> sums(trials);
  std::vector<double> weights(trials, kOffsetPrior);
  for (const std::optional<CurveFit>& fit : fits) {
    for (std::size_t i = 0; i < fit->observations().size(); ++i) {
      const Observation& observation = fit->observations()[i];
      sums[observation.trial] += observation.weight * fit->residual(i);
      weights[observation.trial] += observation.weight;
    }
  }
  for (std::size_t t = 0; t < trials; ++t) sums[t] /= weights[t];
  return sums;
}

}  // namespace

std::vector<Occupancy> possible_occupancies(const Device& device, const Config& config,
                                            const Resources& resources) {
  const auto sms = static_cast<float>(device.sms);
  if (resources.wave_blocks > 0) {
    const auto resident = static_cast<float>(
        std::min<std::int64_t>(ceil_div(resources.wave_blocks, device.sms), device.blocks_per_sm));
    return {{std::min(static_cast<float>(resources.wave_blocks) / resident, sms), resident}};
  }
  const std::int64_t warps = config.value_or("num_warps", 0);
  const int most = resident_blocks(device, resources, warps);
  if (warps > 0 && resources.registers > 0) return {{sms, static_cast<float>(most)}};
  std::vector<Occupancy> possible;
  for (const int resident : {1, 2, 3, 4, 5, 6, 8, 12}) {
    if (resident <= most) possible.push_back({sms, static_cast<float>(resident)});
  }
  return possible;
}

std::vector<core::Curve> fit_curves(const Recording& recording, const Device& device,
                                    std::span<const double> trial_weights) {
  const std::vector<Tiling> tiles = tilings(recording.family, recording.configs);
  const auto by_config = observe(recording, tiles, trial_weights);
  const std::vector<double> least = least_steps_us(by_config, tiles, recording.family, device.sms);

  std::vector<double> offsets(recording.trials.size());
  std::vector<std::optional<CurveFit>> fits(by_config.size());
  const auto round = [&](const auto& improve) {
    parallel_for(fits.size(), improve);
    offsets = shared_offsets(fits, offsets.size());
  };
  round([&](std::size_t c) {
    fits[c] = first_fit(by_config[c],
                        possible_occupancies(device, recording.configs[c], recording.resources[c]),
                        least[c], offsets);
  });
  round([&](std::size_t c) { fits[c]->fit_terms(offsets, 8); });
  for (int i = 0; i < 3; ++i) round([&](std::size_t c) { fits[c]->fit_corrections(offsets); });

  std::vector<core::Curve> curves;
  curves.reserve(fits.size());
  for (const std::optional<CurveFit>& fit : fits) curves.push_back(fit->curve());
  return curves;
}

Recording with_contenders(const Recording& recording, double slowdown) {
  std::vector<bool> contends(recording.configs.size());
  for (const Trial& trial : recording.trials) {
    const auto best = trial.best();
    for (const Timing& timing : trial.timings) {
      if (!timing.failed() && timing.latency_us <= slowdown * best->latency_us) {
        contends[timing.config] = true;
      }
    }
  }
  std::vector<Config> contenders;
  for (std::size_t c = 0; c < contends.size(); ++c) {
    if (contends[c]) contenders.push_back(recording.configs[c]);
  }
  return recording.with_configs(contenders);
}

}  // namespace wavetune::detail
