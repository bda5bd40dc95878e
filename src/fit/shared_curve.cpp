#include "fit/shared_curve.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "family/tiling.hpp"
#include "fit/least_squares.hpp"

namespace wavetune::detail {
namespace {

/// A larger feature needs a smaller weight, which the ridge then holds back less.
constexpr double kConstantFeature = 6;
constexpr double kSquareFeature = 0.25;
constexpr std::size_t kMostParameters = 16;
/// Towards no dependence on the parameters, and towards a start that errs by 1 in log time.
constexpr double kRidge = 0.01;
constexpr double kStartRidge = 0.002;
/// Log errors beyond this count by their size, not its square.
constexpr double kOutlier = 0.04;
constexpr int kSteps = 24;

std::vector<double> centred(std::vector<double> values) {
  const double mean =
      std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  for (double& value : values) value -= mean;
  return values;
}

template <typename Sample, typename Of>
double weighted_mean(std::span<const Sample> samples, const Of& of) {
  double sum = 0;
  double weights = 0;
  for (const Sample& sample : samples) {
    sum += sample.weight * of(sample);
    weights += sample.weight;
  }
  return sum / weights;
}

template <typename Term>
void for_each_term(const core::Work<float>& work, Occupancy occupancy, const Term& term) {
  core::for_each_term<true>(work, core::waves_of(work.blocks, occupancy.sms, occupancy.resident),
                            [&](int index, core::Limit limit, float value) {
                              term(index, limit, std::max<double>(value, 0));
                            });
}

}  // namespace

SharedCurve::SharedCurve(const Recording& recording, std::vector<Occupancy> occupancies)
    : occupancies_(std::move(occupancies)) {
  for (const Occupancy& occupancy : occupancies_)
    features_.push_back({kConstantFeature, std::log(occupancy.resident / 2.0)});
  const auto add_if_it_varies = [&](const std::vector<double>& values) {
    if (std::ranges::min(values) == std::ranges::max(values)) return;
    const std::vector<double> column = centred(values);
    for (std::size_t c = 0; c < column.size(); ++c) features_[c].push_back(column[c]);
  };

  // Loads go with the sum of a tile's sides, which no product of powers gives.
  for (const int sign : {-1, 1}) {
    std::vector<double> logs;
    for (const Tiling& tiling : tilings(recording.family, recording.configs))
      logs.push_back(std::asinh(tiling.tile().m) + sign * std::asinh(tiling.tile().n));
    std::vector<double> squares = centred(logs);
    for (double& value : squares) value *= value * kSquareFeature;
    add_if_it_varies(squares);
  }
  const std::size_t most = width() + kMostParameters;
  for (const Config::Entry& entry : recording.configs.front().entries()) {
    const auto add = [&](const auto& feature_of) {
      std::vector<double> values;
      for (const Config& config : recording.configs)
        values.push_back(feature_of(*config.find(entry.first)));
      if (width() < most) add_if_it_varies(values);
    };
    add([](const Config::Value& value) {
      return value.index() == 0 ? std::asinh(std::get<0>(value)) : 0;
    });
    std::set<Config::Value> texts;
    for (const Config& config : recording.configs) {
      const Config::Value& text = *config.find(entry.first);
      if (text.index() != 0 && texts.insert(text).second)
        add([&](const Config::Value& value) { return value == text ? 1.0 : 0.0; });
    }
  }
}

SharedCurve::Evaluation SharedCurve::evaluate(const Run& run) const {
  const Values& coefficients = coefficients_[run.config];
  Evaluation result{};
  std::array<core::Limit, core::kTerms> limit_of{};
  std::array<double, core::kLimits> limits{};
  for_each_term(run.work, occupancies_[run.config], [&](int t, core::Limit limit, double value) {
    limit_of[t] = limit;
    limits[limit] += result.slopes[t] = coefficients[t] * value;
  });
  double sum = 1e-36;
  for (const double limit : limits) sum += core::fourth_power(limit);
  for (double& limit : limits) limit *= limit * limit / sum;
  for (int t = 0; t < core::kTerms; ++t) result.slopes[t] *= limits[limit_of[t]];
  result.log_us = std::log(sum) / 4 + dot(run.hints, std::span(coefficients).subspan(core::kTerms));
  std::ranges::copy(run.hints, result.slopes.begin() + core::kTerms);
  return result;
}

void SharedCurve::set_weights(std::vector<double> weights) {
  constexpr double kLargestLog = 60;
  weights_ = std::move(weights);
  coefficients_.resize(features_.size());
  for (std::size_t c = 0; c < features_.size(); ++c) {
    for (std::size_t i = 0; i < Values().size(); ++i) {
      const double sum = dot(features_[c], std::span(weights_).subspan(i * width()));
      coefficients_[c][i] = i < core::kTerms ? std::exp(std::min(sum, kLargestLog)) : sum;
    }
  }
}

/// Each limit explains most of the time, shared evenly among its terms, and the hints hold in full.
std::vector<double> SharedCurve::even_weights(std::span<const Sample> samples) const {
  std::array<double, core::kTerms> squares{};
  std::array<core::Limit, core::kTerms> limit_of{};
  double total = 0;
  for (const Sample& sample : samples) {
    total += sample.weight;
    for_each_term(sample.run.work, occupancies_[sample.run.config],
                  [&](int t, core::Limit limit, double value) {
                    limit_of[t] = limit;
                    squares[t] += sample.weight * std::pow(value * std::exp(-sample.log_us), 2);
                  });
  }
  std::vector<double> weights(Values().size() * width());
  for (std::size_t i = 0; i < Values().size(); ++i) {
    double value = 1;
    if (i < core::kTerms) {
      const auto sharers = static_cast<double>(std::ranges::count(limit_of, limit_of[i]));
      value = std::log(squares[i] > 0 ? 0.9 / sharers * std::sqrt(total / squares[i]) : 1e-20);
    }
    weights[i * width()] = value / kConstantFeature;
  }
  return weights;
}

double SharedCurve::loss(std::span<const Sample> samples, std::span<const double> centre,
                         double ridge) const {
  double sum = 0;
  for (const auto& [run, measured, weight] : samples) {
    const double error = std::fabs(measured - log_us(run));
    sum += weight * (error < kOutlier ? error * error : kOutlier * (2 * error - kOutlier));
  }
  for (std::size_t i = 0; i < centre.size(); ++i)
    sum += ridge * std::pow(weights_[i] - centre[i], 2);
  return sum;
}

void SharedCurve::step(std::span<const Sample> samples, std::span<const double> centre,
                       double ridge, double damping) {
  std::vector by_config(features_.size(), LeastSquares(Values().size()));
  std::vector<bool> sampled(features_.size());
  for (const auto& [run, measured, weight] : samples) {
    const Evaluation now = evaluate(run);
    const double error = measured - now.log_us;
    by_config[run.config].add(now.slopes, error,
                              weight / std::max(1.0, std::fabs(error) / kOutlier));
    sampled[run.config] = true;
  }
  LeastSquares problem(weights_.size());
  for (std::size_t c = 0; c < features_.size(); ++c) {
    if (sampled[c]) problem.add(by_config[c], features_[c]);
  }
  std::vector<double> next(weights_.size());
  std::ranges::transform(centre, weights_, next.begin(), std::minus{});
  problem.pull_towards(next, ridge);
  problem.pull_towards({}, damping);
  std::ranges::transform(weights_, problem.solve(), next.begin(), std::plus{});
  set_weights(std::move(next));
}

void SharedCurve::fit(std::span<const Sample> samples, const SharedCurve* start) {
  const auto error = [&](const Sample& sample) { return sample.log_us - log_us(sample.run); };
  set_weights(start != nullptr ? start->weights_ : even_weights(samples));
  double ridge = kRidge;
  if (start != nullptr) {
    std::vector<double> level = weights_;
    const double shift = weighted_mean(samples, error);
    for (int t = 0; t < core::kTerms; ++t) level[t * width()] += shift / kConstantFeature;
    set_weights(std::move(level));
    const double misfit =
        weighted_mean(samples, [&](const Sample& sample) { return std::fabs(error(sample)); });
    ridge = kStartRidge / std::pow(misfit + 0.01, 2);
  }
  const std::vector<double> centre = weights_;
  double damping = 0;
  for (const Sample& sample : samples) damping += 0.03 * sample.weight;
  double least = loss(samples, centre, ridge);
  for (int i = 0; i < kSteps; ++i) {
    std::vector<double> before = weights_;
    step(samples, centre, ridge, damping);
    const double now = loss(samples, centre, ridge);
    damping *= now < least ? 0.5 : 8;
    if (now < least) {
      least = now;
    } else {
      set_weights(std::move(before));
    }
  }
}

}  // namespace wavetune::detail
