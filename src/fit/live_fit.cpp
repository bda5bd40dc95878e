#include "fit/live_fit.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/numbers.hpp"
#include "fit/least_squares.hpp"
#include "fit/work_search.hpp"

namespace wavetune::detail {
namespace {

using Timings = std::vector<const LiveTiming*>;

/// The search for a block's work sees at most so many timings, as a caller waits for it.
constexpr std::size_t kMostSearched = 200;
constexpr double kBucketsInAnOctave = 2;
/// An error of this much, as a logarithm, halves a timing's weight.
constexpr double kStrayError = 0.15;
/// How strongly a config's scale and curve are held to the usual ones, counted in timings.
constexpr double kScalePull = 0.06;
constexpr double kCurvePull = 0.03;
/// A curve is further off at new sizes than where it was fitted.
constexpr double kMisfitBeyondFitted = 1.5;
/// From the median of absolute errors to a normal distribution's standard deviation.
constexpr double kMedianToDeviation = 1.48;

Timings timings_of(std::span<const LiveTiming> timings, std::size_t config) {
  Timings own;
  for (const LiveTiming& timing : timings) {
    if (timing.config == config) own.push_back(&timing);
  }
  return own;
}

std::vector<double> log_fineness(const Timings& timings, std::size_t configs) {
  std::vector<double> sums(configs);
  std::vector<double> counts(configs, 1e-9);
  for (const LiveTiming* timing : timings) {
    std::vector<std::pair<std::size_t, double>> logs;
    double total = 0;
    for (std::size_t config = 0; config < configs; ++config) {
      if (!timing->call.allows(config)) continue;
      logs.emplace_back(config, std::log(static_cast<double>(timing->call.blocks[config])));
      total += logs.back().second;
    }
    for (const auto& [config, value] : logs) {
      sums[config] += value - total / static_cast<double>(logs.size());
      ++counts[config];
    }
  }
  std::ranges::transform(sums, counts, sums.begin(), std::divides());
  return sums;
}

/// Makes a stray timing count for little.
double trust(double log_error) { return 1 / (1 + std::pow(log_error / kStrayError, 2)); }

/// The errors of one config's curve, in groups of similar sizes.
struct Group {
  Place sum{};
  std::vector<double> errors;
};

std::vector<Group> groups_of(const LiveModel& model, const Timings& own, const LiveTerms& us) {
  std::map<Place, Group> by_corner;
  for (const LiveTiming* timing : own) {
    const Place place = model.place(timing->call, timing->config);
    Place corner = place;
    for (double& octaves : corner) octaves = std::floor(octaves * kBucketsInAnOctave);
    Group& group = by_corner[corner];
    std::ranges::transform(group.sum, place, group.sum.begin(), std::plus());
    group.errors.push_back(
        std::log(timing->us / dot(model.terms(timing->call, timing->config), us)));
  }
  std::vector<Group> groups;
  for (auto& [corner, group] : by_corner) groups.push_back(std::move(group));
  return groups;
}

/// `assumed` stands in while there are few values.
double deviation(std::vector<double> absolute_errors, double assumed) {
  constexpr double kAssumedCount = 8;
  if (absolute_errors.empty()) return assumed;
  const auto count = static_cast<double>(absolute_errors.size());
  return (kMedianToDeviation * median(std::move(absolute_errors)) * count +
          assumed * kAssumedCount) /
         (count + kAssumedCount);
}

}  // namespace

LiveFit::LiveFit(std::span<const LiveTiming> timings, int sms) {
  model_.sms = sms;
  Timings sample;
  const std::size_t count = std::min(timings.size(), kMostSearched);
  for (std::size_t i = 0; i < count; ++i) sample.push_back(&timings[i * timings.size() / count]);
  for (const LiveTiming& timing : timings) {
    model_.curves.resize(std::max(model_.curves.size(), timing.call.blocks.size()));
    model_.curves[timing.config].resident = timing.resident;
  }
  const std::size_t configs = model_.curves.size();
  log_fineness_ = log_fineness(sample, configs);

  const auto start_with = [&](double grid_power, std::vector<WorkFactor> factors) {
    model_.grid_power = grid_power;
    model_.factors = std::move(factors);
    for (std::size_t config = 0; config < configs; ++config) fit_scale({}, config);
  };
  start_with(-1, {{0, false, 1}});
  const WorkFound shared = search_work(model_, sample);
  start_with(0, {});
  const WorkFound own = search_work(model_, sample);
  const bool shares = shared.loss < 0.9 * own.loss;
  start_with(shares ? -1 : 0, (shares ? shared : own).factors);

  for (int round = 0; round < 4; ++round) {
    if (round == 2) model_.factors = search_work(model_, sample).factors;
    fit_shared_curve(sample);
    for (std::size_t config = 0; config < configs; ++config) {
      fit_scale(timings_of(timings, config), config);
    }
  }
  for (std::size_t config = 0; config < configs; ++config) update(timings, config);
  estimate_spreads(timings);
}

void LiveFit::fit_shared_curve(std::span<const LiveTiming* const> sample) {
  std::vector<LiveTerms> amounts;
  std::vector<double> times_us;
  for (const LiveTiming* timing : sample) {
    amounts.push_back(model_.terms(timing->call, timing->config));
    times_us.push_back(timing->us);
  }
  shared_us_ = fit_terms(amounts, times_us);
}

void LiveFit::fit_scale(std::span<const LiveTiming* const> own, std::size_t config) {
  // Until timings say otherwise, a config with half the blocks gives each twice the work.
  const double usual = -(1 + model_.grid_power) * log_fineness_[config];
  double& log_scale = model_.curves[config].log_scale;
  log_scale = usual;
  std::vector<std::array<double, 3>> parts_us;
  for (const LiveTiming* timing : own) {
    const LiveTerms amounts = model_.terms(timing->call, config);
    const double fixed_us = dot(std::span(amounts).first(kFirstWorkTerm), shared_us_);
    parts_us.push_back({fixed_us, dot(amounts, shared_us_) - fixed_us, timing->us});
  }
  double change = 0;
  for (int step = 0; step < 5; ++step) {
    double slope = -kScalePull * change;
    double curvature = kScalePull;
    for (const auto& [fixed_us, usual_us, us] : parts_us) {
      const double work_us = usual_us * std::exp(change);
      const double share = work_us / (fixed_us + work_us);
      const double error = std::log(us / (fixed_us + work_us));
      const double weight = step < 2 ? 1 : trust(error);
      slope += weight * share * error;
      curvature += weight * share * share;
    }
    change += std::clamp(slope / curvature, -1.0, 1.0);
  }
  log_scale += change;
}

void LiveFit::update(std::span<const LiveTiming> timings, std::size_t config) {
  const Timings own = timings_of(timings, config);
  model_.curves.resize(std::max(model_.curves.size(), config + 1));
  log_fineness_.resize(model_.curves.size());
  LiveCurve& curve = model_.curves[config];
  curve.us = shared_us_;
  if (own.empty()) return;
  curve.resident = own.back()->resident;
  fit_scale(own, config);

  // Each term of the shared curve gets a factor, which stays near 1 without evidence.
  const std::vector<double> ones(curve.us.size(), 1);
  std::vector<double> factors = ones;
  std::vector<LiveTerms> shares;
  for (const LiveTiming* timing : own) {
    LiveTerms& share = shares.emplace_back(model_.terms(timing->call, config));
    for (std::size_t i = 0; i < share.size(); ++i) share[i] *= shared_us_[i] / timing->us;
  }
  for (int round = 0; round < 2; ++round) {
    LeastSquares squares(ones.size());
    squares.pull_towards(ones, kCurvePull);
    for (const LiveTerms& share : shares) {
      squares.add(share, 1, trust(std::log(dot(share, factors))));
    }
    factors = squares.solve_bounded(factors, std::vector(ones.size(), 0.05));
  }
  std::ranges::transform(shared_us_, factors, curve.us.begin(), std::multiplies());

  curve.buckets.clear();
  for (auto& [place, errors] : groups_of(model_, own, curve.us)) {
    const int count = static_cast<int>(errors.size());
    for (double& octaves : place) octaves /= count;
    // Disturbances only ever add time, so of two timings the shorter counts.
    curve.buckets.push_back({place, quantile(std::move(errors), count == 2 ? 0 : 0.4), count});
  }
}

void LiveFit::estimate_spreads(std::span<const LiveTiming> timings) {
  std::vector<double> within;
  std::vector<double> between;
  for (std::size_t config = 0; config < model_.curves.size(); ++config) {
    const LiveCurve& curve = model_.curves[config];
    for (const auto& [sum, errors] : groups_of(model_, timings_of(timings, config), curve.us)) {
      for (std::size_t i = 1; i < errors.size(); ++i) {
        within.push_back(std::fabs(errors[i] - errors[i - 1]) / std::numbers::sqrt2);
      }
    }
    // A curve goes through its first few buckets, whatever they hold.
    const auto count = static_cast<double>(curve.buckets.size());
    for (const Bucket& bucket : curve.buckets) {
      if (count > 3) between.push_back(std::fabs(bucket.excess) * std::sqrt(count / (count - 3)));
    }
  }
  model_.noise = std::max(deviation(std::move(within), 0.05), 0.005);
  model_.misfit = std::max(kMisfitBeyondFitted * deviation(std::move(between), 0.1), 0.03);
}

}  // namespace wavetune::detail
