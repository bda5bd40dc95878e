#include "select/live_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace wavetune::detail {
namespace {

constexpr std::size_t kNearestBuckets = 3;
/// The variance by which a bucket's excess changes with distance, as a share of the misfit's.
constexpr double kDriftInAnOctave = 0.5;
/// A curve with so many buckets has twice the variance of one with very many.
constexpr double kFewBuckets = 8;
/// A single timing may have been disturbed, and must not rule its config out.
constexpr double kDoubtOfOneTiming = 0.6;

double bytes_of(const LiveCall& call) {
  return call.sizes.empty() ? 1 : std::max(static_cast<double>(call.sizes.front()), 1.0);
}

double octaves_between(const Place& a, const Place& b) {
  return std::sqrt(std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                                         [](double x, double y) { return (x - y) * (x - y); }));
}

}  // namespace

double WorkFactor::log_base(const LiveCall& call) const {
  const std::int64_t value = size < call.sizes.size() ? call.sizes[size] : 1;
  if (alignment) return value % 16 == 0 ? 0 : 1;
  return std::log(std::max(static_cast<double>(value), 1.0));
}

LiveTerms live_terms(double bytes, double blocks, double work, int sms, int resident) {
  const double for_each_sm = blocks / sms;
  const double waves = std::ceil(for_each_sm / resident);
  return {1, bytes, waves, work * for_each_sm, work * std::ceil(for_each_sm), work * waves};
}

double LiveModel::log_work(const LiveCall& call) const {
  double sum = 0;
  for (const WorkFactor& factor : factors) sum += factor.power * factor.log_base(call);
  return sum;
}

LiveTerms LiveModel::terms(const LiveCall& call, std::size_t config) const {
  const auto blocks = static_cast<double>(call.blocks[config]);
  const LiveCurve& curve = curves[config];
  const double work = std::exp(log_work(call) + grid_power * std::log(blocks) + curve.log_scale);
  return live_terms(bytes_of(call), blocks, work, sms, curve.resident);
}

Place LiveModel::place(const LiveCall& call, std::size_t config) const {
  const double blocks = std::log2(static_cast<double>(call.blocks[config]));
  return {std::log2(bytes_of(call)), blocks,
          log_work(call) / std::numbers::ln2 + grid_power * blocks};
}

std::optional<Estimate> LiveModel::estimate(const LiveCall& call, std::size_t config) const {
  if (!call.allows(config) || config >= curves.size() || curves[config].buckets.empty()) {
    return std::nullopt;
  }
  const LiveCurve& curve = curves[config];
  const Place here = place(call, config);
  // The variance of what each bucket says of this call, and what it says.
  std::array<std::pair<double, double>, kNearestBuckets> nearest;
  nearest.fill({std::numeric_limits<double>::infinity(), 0});
  double timings = 0;
  for (const Bucket& bucket : curve.buckets) {
    timings += bucket.timings;
    const double drift = misfit * misfit * kDriftInAnOctave * octaves_between(here, bucket.place);
    auto& furthest = *std::ranges::max_element(nearest);
    furthest = std::min(furthest, {noise * noise / bucket.timings + drift, bucket.excess});
  }
  // The curve says that there is no excess, and the more surely the more places it was fitted at.
  const double curve_variance =
      misfit * misfit * (1 + kFewBuckets / static_cast<double>(curve.buckets.size()));
  double weights = 1 / curve_variance;
  double excess = 0;
  for (const auto& [variance, said] : nearest) {
    weights += 1 / variance;
    excess += said / variance;
  }
  const LiveTerms amounts = terms(call, config);
  const double us = std::inner_product(amounts.begin(), amounts.end(), curve.us.begin(), 0.0);
  // Far buckets tend to be wrong together, so several are no surer than the nearest.
  const double variance = 1 / (1 / curve_variance + 1 / std::ranges::min(nearest).first);
  const double disturbed = kDoubtOfOneTiming / (timings * timings);
  return Estimate{std::log(us) + excess / weights, std::sqrt(variance + disturbed * disturbed)};
}

}  // namespace wavetune::detail
