#include "tune/forecast.hpp"

#include <limits>

#include "fit/wave_fit.hpp"

namespace wavetune::detail {

Forecast::Forecast(const Campaign& campaign) : tries_(campaign.ready.size()) {
  const Recording all = campaign.journal.recording(campaign.ready);
  for (const Trial& trial : all.trials) {
    for (const Timing& timing : trial.timings) ++tries_[timing.config];
  }
  const Recording ran = with_contenders(all, std::numeric_limits<double>::infinity());
  if (ran.configs.empty()) return;
  for (const auto& position : match_configs(ran.configs, all.configs))
    positions_.push_back(position.value());
  predictor_.emplace(ran.family, tilings(ran.family, ran.configs),
                     fit_curves(ran, campaign.subject.device, std::vector(ran.trials.size(), 1.0)));
}

std::vector<double> Forecast::times_us(const Shape& shape) const {
  std::vector<double> times(tries_.size());
  if (!predictor_) return times;
  const std::vector<float> predicted = predictor_->predict_us(shape);
  for (std::size_t i = 0; i < predicted.size(); ++i) times[positions_[i]] = predicted[i];
  return times;
}

double least_known(std::span<const double> times_us) {
  double least = 0;
  for (const double time_us : times_us) {
    if (time_us > 0 && (least == 0 || time_us < least)) least = time_us;
  }
  return least;
}

}  // namespace wavetune::detail
