#include "tune/forecast.hpp"

#include <limits>

#include "fit/wave_fit.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::detail {

Forecast::Forecast(const PlanInputs& inputs) : prior_(inputs.prior) {
  const Recording all = inputs.journal.recording(inputs.ready);
  if (prior_) in_prior_ = match_configs(all.configs, prior_->configs());
  tries_ = all.tries();
  const Recording ran = with_contenders(all, std::numeric_limits<double>::infinity());
  if (ran.configs.empty()) return;
  for (const auto& position : match_configs(ran.configs, all.configs))
    positions_.push_back(position.value());
  predictor_.emplace(ran.family, tilings(ran.family, ran.configs),
                     fit_curves(ran, inputs.subject.device, std::vector(ran.trials.size(), 1.0)));
}

std::vector<double> Forecast::times_us(const Shape& shape) const {
  std::vector<double> times(tries_.size());
  if (predictor_) {
    const std::vector<float> predicted = predictor_->predict_us(shape);
    for (std::size_t i = 0; i < predicted.size(); ++i) times[positions_[i]] = predicted[i];
  }
  if (prior_) fill_from_prior(shape, times);
  return times;
}

void Forecast::fill_from_prior(const Shape& shape, std::vector<double>& times_us) const {
  // A config that the prior did not keep lost there.
  constexpr double kNotKept = 1.5;
  const PreparedTable& prior = PreparedTable::of(prior_.value());
  const double best_there_us = prior.pick(shape).predicted_us;
  // Only the prior's ratios carry over, once anything is measured here.
  const double best_here_us = predictor_ ? least_known(times_us) : best_there_us;
  for (std::size_t i = 0; i < times_us.size(); ++i) {
    if (times_us[i] > 0) continue;
    const std::optional<std::size_t> there = in_prior_[i];
    const double ratio =
        there ? prior.predict_us(static_cast<int>(*there), shape) / best_there_us : kNotKept;
    times_us[i] = best_here_us * ratio;
  }
}

double least_known(std::span<const double> times_us) {
  double least = 0;
  for (const double time_us : times_us) {
    if (time_us > 0 && (least == 0 || time_us < least)) least = time_us;
  }
  return least;
}

}  // namespace wavetune::detail
