#include "fit/far_wins.hpp"

#include <algorithm>

#include "select/predictor.hpp"

namespace wavetune::detail {
namespace {

constexpr double kFarFactor = 3;
constexpr float kAssumedSlowdown = 1.2F;
constexpr std::size_t kTrialsForEachWin = 50;

bool is_near(const Point& point, const Family& measured) {
  return std::ranges::equal(point, measured.dimensions, [](double x, const Dimension& range) {
    return x * kFarFactor >= static_cast<double>(range.min) &&
           x <= static_cast<double>(range.max) * kFarFactor;
  });
}

}  // namespace

std::vector<FarWin> far_wins(const Recording& recording, std::span<const core::Curve> curves) {
  std::vector<Family> measured;
  for (std::size_t config = 0; config < curves.size(); ++config) {
    std::vector<Shape> shapes;
    for (const Trial& trial : recording.trials) {
      if (trial.find(config)) shapes.push_back(trial.shape);
    }
    measured.push_back(spanning(recording.family, shapes));
  }

  const Predictor predictor(recording.family, tilings(recording.family, recording.configs), curves);
  std::vector<FarWin> wins;
  for (std::size_t t = 0; t < recording.trials.size(); ++t) {
    const Trial& trial = recording.trials[t];
    const auto best = trial.best();
    if (!best || trial.timings.size() == curves.size()) continue;
    const std::vector<float> predicted_us = predictor.predict_us(trial.shape);
    const Point point = point_of(recording.family, trial.shape);
    for (std::uint32_t config = 0; config < curves.size(); ++config) {
      if (predicted_us[config] < predicted_us[best->config] && !is_near(point, measured[config])) {
        wins.push_back({t, config});
      }
    }
  }
  return wins;
}

Recording with_assumed_losses(Recording recording, std::span<const FarWin> wins) {
  for (const auto& [t, config] : wins) {
    Trial& trial = recording.trials[t];
    const Timing loss{config, kAssumedSlowdown * trial.best().value().latency_us};
    trial.timings.insert(std::ranges::lower_bound(trial.timings, config, {}, &Timing::config),
                         loss);
  }
  return recording;
}

std::vector<Config> modest_configs(const Recording& recording, std::span<const FarWin> wins) {
  std::vector<std::size_t> counts(recording.configs.size());
  for (const FarWin& win : wins) ++counts[win.config];
  std::vector<Config> modest;
  for (std::size_t config = 0; config < counts.size(); ++config) {
    if (counts[config] * kTrialsForEachWin <= recording.trials.size())
      modest.push_back(recording.configs[config]);
  }
  return modest;
}

}  // namespace wavetune::detail
