#include "fit/work_search.hpp"

#include <algorithm>
#include <cmath>

#include "fit/least_squares.hpp"

namespace wavetune::detail {
namespace {

constexpr int kMostChanges = 6;
constexpr double kHighestPower = 3;
/// An error of this much, as a logarithm, counts half as much as in least squares.
constexpr double kUsualError = 0.15;
/// Each term keeps this much of an equal share, so that a config's own curve can build on it.
constexpr double kLeastShare = 0.15;

struct Candidate {
  WorkFactor factor;
  /// For each timing, less their mean.
  std::vector<double> log_bases;
};

/// The sizes that vary, but for those that vary just as an earlier one does.
std::vector<Candidate> candidates_for(std::span<const LiveTiming* const> timings) {
  std::vector<Candidate> found;
  const auto consider = [&](const WorkFactor& factor) {
    std::vector<double> values;
    for (const LiveTiming* timing : timings) values.push_back(factor.log_base(timing->call));
    const double mean = std::reduce(values.begin(), values.end()) / std::ssize(values);
    for (double& value : values) value -= mean;
    const double square = dot(values, values);
    const auto alike = [&](const Candidate& other) {
      const double product = dot(values, other.log_bases);
      return product * product > 0.998 * square * dot(other.log_bases, other.log_bases);
    };
    if (square > 1e-6 && std::ranges::none_of(found, alike)) {
      found.push_back({factor, std::move(values)});
    }
  };
  // The bytes come last, as an argument tells more.
  const std::size_t sizes = timings.front()->call.sizes.size();
  for (std::size_t size = 1; size <= sizes; ++size) consider({size % sizes, false});
  for (std::size_t size = 1; size < sizes; ++size) consider({size, true});
  return found;
}

class Search {
 public:
  Search(const LiveModel& model, std::span<const LiveTiming* const> timings)
      : timings_(timings), configs_(model.curves.size()) {
    for (const LiveTiming* timing : timings) {
      amounts_.push_back(model.terms(timing->call, timing->config));
      times_us_.push_back(timing->us);
    }
  }

  [[nodiscard]] std::vector<LiveTerms> changed(const Candidate& candidate, double step) const {
    std::vector<LiveTerms> amounts = amounts_;
    for (std::size_t i = 0; i < amounts.size(); ++i) {
      const double factor = std::exp(step * candidate.log_bases[i]);
      for (double& amount : std::span(amounts[i]).subspan(kFirstWorkTerm)) amount *= factor;
    }
    return amounts;
  }

  void change(const Candidate& candidate, double step) { amounts_ = changed(candidate, step); }

  [[nodiscard]] double loss() const { return loss(amounts_); }

  /// What is left once each config may be somewhat faster or slower than the rest.
  [[nodiscard]] double loss(std::span<const LiveTerms> amounts) const {
    const LiveTerms us = fit_terms(amounts, times_us_);
    std::vector<double> errors;
    std::vector<double> sums(configs_);
    std::vector<double> counts(configs_, 1);
    for (std::size_t i = 0; i < amounts.size(); ++i) {
      errors.push_back(std::log(times_us_[i] / dot(amounts[i], us)));
      sums[timings_[i]->config] += errors.back();
      ++counts[timings_[i]->config];
    }
    double total = 0;
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const std::size_t config = timings_[i]->config;
      total += std::log1p(std::pow((errors[i] - sums[config] / counts[config]) / kUsualError, 2));
    }
    return total;
  }

 private:
  std::span<const LiveTiming* const> timings_;
  std::size_t configs_;
  std::vector<LiveTerms> amounts_;
  std::vector<double> times_us_;
};

}  // namespace

LiveTerms fit_terms(std::span<const LiveTerms> amounts, std::span<const double> times_us) {
  LiveTerms us{};
  LeastSquares squares(us.size());
  // The descent starts with each term at an equal share.
  std::vector<double> start(us.size());
  for (std::size_t i = 0; i < amounts.size(); ++i) {
    squares.add(amounts[i], times_us[i], 1 / (times_us[i] * times_us[i]));
    for (std::size_t term = 0; term < us.size(); ++term) {
      start[term] = std::max(start[term], amounts[i][term] / times_us[i]);
    }
  }
  std::vector<double> least;
  for (double& value : start) {
    value = 1 / (value * static_cast<double>(us.size()));
    least.push_back(kLeastShare * value);
  }
  std::ranges::copy(squares.solve_bounded(start, least), us.begin());
  return us;
}

WorkFound search_work(const LiveModel& model, std::span<const LiveTiming* const> timings) {
  Search search(model, timings);
  WorkFound found{model.factors, search.loss()};
  const std::vector<Candidate> candidates = candidates_for(timings);
  const auto factor_of = [&](const Candidate& candidate) {
    return std::ranges::find_if(found.factors, [&](const WorkFactor& factor) {
      return factor.size == candidate.factor.size && factor.alignment == candidate.factor.alignment;
    });
  };
  for (int change = 0; change < kMostChanges; ++change) {
    // Among few timings, chance alone gives large gains.
    double best_loss = found.loss * (0.98 - 2 / static_cast<double>(timings.size())) - 1e-3;
    std::optional<std::pair<const Candidate*, double>> best;
    for (const Candidate& candidate : candidates) {
      const auto known = factor_of(candidate);
      const double power = known == found.factors.end() ? 0 : known->power;
      for (const double step : {1.0, -1.0, 0.5, -0.5, 0.25, -0.25}) {
        if (std::fabs(power + step) > kHighestPower) continue;
        if (const double loss = search.loss(search.changed(candidate, step)); loss < best_loss) {
          best_loss = loss;
          best = {&candidate, step};
        }
      }
    }
    if (!best) break;
    const auto [candidate, step] = *best;
    search.change(*candidate, step);
    if (factor_of(*candidate) == found.factors.end()) found.factors.push_back(candidate->factor);
    factor_of(*candidate)->power += step;
    found.loss = best_loss;
  }
  std::erase_if(found.factors, [](const WorkFactor& factor) { return factor.power == 0; });
  return found;
}

}  // namespace wavetune::detail
