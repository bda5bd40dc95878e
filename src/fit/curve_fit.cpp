#include "fit/curve_fit.hpp"

#include <algorithm>
#include <cmath>

#include "fit/least_squares.hpp"

namespace wavetune::detail {
namespace {

// Indices in core::for_each_term.
constexpr int kMeanLoopsTerm = 3;
constexpr int kBusiestLoopsTerm = 6;

/// Log errors beyond these count by their size, not its square.
constexpr double kTermsOutlier = 0.03;
constexpr double kCorrectionsOutlier = 0.02;
constexpr double kTermsRidge = 0.01;
constexpr double kCorrectionsRidge = 0.25;

double robust_weight(double error, double outlier) {
  return 1 / std::max(1.0, std::fabs(error) / outlier);
}

}  // namespace

CurveFit::CurveFit(std::vector<Observation> observations, float sms, float resident,
                   double least_step_us)
    : observations_(std::move(observations)),
      sms_(sms),
      resident_(resident),
      terms_(observations_.size()),
      coefficients_(core::kTerms),
      least_(core::kTerms),
      corrections_(core::kCorrections) {
  bool uneven = false;
  for (std::size_t i = 0; i < observations_.size(); ++i) {
    const core::Work<float>& work = observations_[i].work;
    uneven = uneven || work.longest > work.loops;
    core::for_each_term<true>(work, waves(i), [&](int index, core::Limit limit, float value) {
      terms_[i][index] = value;
      limit_of_[index] = limit;
    });
  }
  choose_units();

  // Each limit starts out explaining most of the time, shared evenly among its terms.
  std::array<int, core::kLimits> live{};
  for (int t = 0; t < core::kTerms; ++t) live[limit_of_[t]] += units_[t] > 0 ? 1 : 0;
  for (int t = 0; t < core::kTerms; ++t) coefficients_[t] = 0.9 / live[limit_of_[t]];
  const int floored = uneven ? kMeanLoopsTerm : kBusiestLoopsTerm;
  least_[floored] = least_step_us / units_[floored];
}

void CurveFit::choose_units() {
  double total_weight = 0;
  for (std::size_t i = 0; i < observations_.size(); ++i) {
    const double weight = observations_[i].weight;
    const double per_latency = std::exp(-observations_[i].log_latency);
    total_weight += weight;
    for (int t = 0; t < core::kTerms; ++t)
      units_[t] += weight * std::pow(terms_[i][t] * per_latency, 2);
  }
  for (double& unit : units_) unit = unit > 0 ? std::sqrt(total_weight / unit) : 0;
  for (Terms& terms : terms_) {
    for (int t = 0; t < core::kTerms; ++t) terms[t] *= units_[t];
  }
}

core::Waves<float> CurveFit::waves(std::size_t i) const {
  return core::waves_of(observations_[i].work.blocks, sms_, resident_);
}

CurveFit::Blend CurveFit::blend(std::size_t i) const {
  Blend blend{};
  for (int t = 0; t < core::kTerms; ++t)
    blend.shares[limit_of_[t]] += coefficients_[t] * terms_[i][t];
  double sum = 1e-36;
  for (const double limit : blend.shares) sum += core::fourth_power(limit);
  blend.time_us = std::sqrt(std::sqrt(sum));
  for (double& share : blend.shares) share /= blend.time_us;
  return blend;
}

CurveFit::Corrections CurveFit::corrections(std::size_t i, const Blend& blend) const {
  Corrections values{};
  const double memory_share = core::fourth_power(blend.shares[core::kMemory]);
  core::for_each_correction(observations_[i].work, waves(i), [&](int index, float value) {
    values[index] = index < core::kFirstMemoryCorrection ? value : value * memory_share;
  });
  return values;
}

void CurveFit::step(std::span<const double> offsets, double damping, double length) {
  LeastSquares problem(core::kTerms);
  double total_weight = 0;
  for (std::size_t i = 0; i < observations_.size(); ++i) {
    const Observation& observation = observations_[i];
    const Blend now = blend(i);
    std::array<double, core::kLimits> slopes{};
    for (int limit = 0; limit < core::kLimits; ++limit) {
      slopes[limit] = now.shares[limit] * now.shares[limit] * now.shares[limit] / now.time_us;
    }
    Terms gradient;
    for (int t = 0; t < core::kTerms; ++t) gradient[t] = terms_[i][t] * slopes[limit_of_[t]];
    const double error =
        observation.log_latency - offsets[observation.trial] - std::log(now.time_us);
    const double weight = observation.weight * robust_weight(error, kTermsOutlier);
    // The time is homogeneous in the coefficients, so gradient . coefficients is 1. A far
    // overestimate would ask for a negative time; it takes several steps instead.
    problem.add(gradient, std::max(1 + error, 0.2), weight);
    total_weight += weight;
  }
  problem.pull_towards({}, kTermsRidge * std::min(total_weight, 1.0));
  problem.pull_towards(coefficients_, damping * total_weight);
  const std::vector<double> next = problem.solve_bounded(coefficients_, least_);
  for (int t = 0; t < core::kTerms; ++t) coefficients_[t] += length * (next[t] - coefficients_[t]);
}

void CurveFit::fit_terms(std::span<const double> offsets, int steps) {
  std::ranges::fill(corrections_, 0);
  double damping = 3e-3;
  for (int i = 0; i < steps; ++i, damping *= 0.7) {
    // Short first steps keep a limit from being zeroed, after which it has no gradient.
    step(offsets, damping, !started_ && i < 3 ? 0.7 : 1);
  }
  started_ = true;
}

void CurveFit::fit_corrections(std::span<const double> offsets) {
  LeastSquares problem(core::kCorrections);
  for (std::size_t i = 0; i < observations_.size(); ++i) {
    const Observation& observation = observations_[i];
    const Blend now = blend(i);
    const Corrections values = corrections(i, now);
    const double wanted = std::clamp<double>(
        std::exp(observation.log_latency - offsets[observation.trial]) / now.time_us,
        core::kLeastCorrection, core::kMostCorrection);
    const double error = wanted - 1 - dot(values, corrections_);
    problem.add(values, wanted - 1, observation.weight * robust_weight(error, kCorrectionsOutlier));
  }
  problem.pull_towards({}, kCorrectionsRidge);
  corrections_ = problem.solve();
}

double CurveFit::residual(std::size_t i) const {
  const Blend now = blend(i);
  const double factor = std::clamp<double>(1 + dot(corrections(i, now), corrections_),
                                           core::kLeastCorrection, core::kMostCorrection);
  return observations_[i].log_latency - std::log(now.time_us * factor);
}

double CurveFit::misfit() const {
  double sum = 0;
  for (std::size_t i = 0; i < observations_.size(); ++i) {
    sum += observations_[i].weight * std::fabs(residual(i));
  }
  return sum;
}

core::Curve CurveFit::curve() const {
  core::Curve curve{sms_, resident_, {}};
  for (int t = 0; t < core::kTerms; ++t) {
    curve.coefficients[t] = static_cast<float>(rounded(coefficients_[t] * units_[t], 4));
  }
  for (int c = 0; c < core::kCorrections; ++c) {
    curve.coefficients[core::kTerms + c] =
        static_cast<float>(std::round(corrections_[c] * 1e4) / 1e4);
  }
  return curve;
}

}  // namespace wavetune::detail
