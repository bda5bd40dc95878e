#include "tune/live_study.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/numbers.hpp"

namespace wavetune::detail {
namespace {

constexpr std::size_t kLeastBudget = 1000;
constexpr std::size_t kBudgetForEachConfig = 10;
/// A config is tried while it is expected to gain this share of a call's time.
constexpr double kLeastGain = 0.008;
/// The whole fit is made again each time that the timings have grown by this factor.
constexpr double kRefitGrowth = 1.6;
/// The standard deviation of what a prior says of a config, beside the best one.
constexpr double kPriorDoubt = 0.2;
constexpr double kBucketsDecideFrom = 0.2;
constexpr int kCallsInAnOctave = 24;

/// The mean of max(x, 0), where x is normal about -gap.
double expected_gain(double gap, double doubt) {
  const double z = gap / doubt;
  return doubt * std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi) -
         gap * std::erfc(z / std::numbers::sqrt2) / 2;
}

/// The indices, by their values.
std::vector<std::size_t> in_order(std::vector<std::pair<double, std::size_t>> entries) {
  std::ranges::sort(entries);
  std::vector<std::size_t> order;
  for (const auto& [value, index] : entries) order.push_back(index);
  return order;
}

std::vector<std::size_t> best_first(std::span<const std::optional<Estimate>> estimates) {
  std::vector<std::pair<double, std::size_t>> known;
  for (std::size_t config = 0; config < estimates.size(); ++config) {
    const std::optional<Estimate>& estimate = estimates[config];
    if (estimate && !std::isnan(estimate->log_us)) known.emplace_back(estimate->cautious(), config);
  }
  return in_order(std::move(known));
}

}  // namespace

LiveStudy::LiveStudy(CallKind kind, int sms) : kind_(std::move(kind)), sms_(sms) {}

LiveStudy::LiveStudy(FrozenKind frozen)
    : kind_(std::move(frozen.kind)), sms_(frozen.model.sms), frozen_(std::move(frozen.model)) {
  for (const std::string& config : frozen.configs) index_of(config);
}

std::size_t LiveStudy::index_of(const std::string& config) {
  const auto [entry, is_new] = indices_.try_emplace(config, configs_.size());
  if (is_new) configs_.push_back(config);
  return entry->second;
}

std::size_t LiveStudy::budget() const {
  return std::max(kLeastBudget, kBudgetForEachConfig * configs_.size());
}

std::size_t LiveStudy::budget_left() const {
  return frozen_.curves.empty() ? budget() - std::min(budget(), timings_.size()) : 0;
}

std::size_t LiveStudy::timed_configs() const {
  return std::ranges::count_if(model().curves,
                               [](const LiveCurve& curve) { return !curve.buckets.empty(); });
}

LiveStudy::Estimates LiveStudy::estimates(const LiveCall& call,
                                          std::span<const double> prior_us) const {
  Estimates all(configs_.size());
  const auto has_prior = [&](std::size_t c) { return c < prior_us.size() && prior_us[c] > 0; };
  // The prior is of other calls, so only its ratios count.
  std::vector<double> shifts;
  for (std::size_t config = 0; config < all.size(); ++config) {
    const std::optional<Estimate> own = all[config] = model().estimate(call, config);
    if (own && has_prior(config)) shifts.push_back(own->log_us - std::log(prior_us[config]));
  }
  if (shifts.empty() && fit_) return all;
  const double shift = shifts.empty() ? 0 : median(std::move(shifts));
  for (std::size_t config = 0; config < all.size(); ++config) {
    if (all[config] || !call.allows(config) || !has_prior(config)) continue;
    all[config] = Estimate{std::log(prior_us[config]) + shift, kPriorDoubt};
  }
  return all;
}

std::vector<std::size_t> LiveStudy::ask(const LiveCall& call,
                                        std::span<const double> prior_us) const {
  if (budget_left() == 0) return {};
  const Estimates all = estimates(call, prior_us);
  const std::vector<std::size_t> order = best_first(all);
  std::vector<std::pair<double, std::size_t>> wanted;
  double for_leader = 0;
  for (std::size_t config = 0; config < all.size(); ++config) {
    if (!call.allows(config)) continue;
    const std::optional<Estimate>& own = all[config];
    if (!own) {
      wanted.emplace_back(-1, config);
    } else if (config != order.front()) {
      const Estimate leader = all[order.front()].value();
      const double gain =
          expected_gain(own->log_us - leader.log_us, std::hypot(own->doubt, leader.doubt));
      if (!(gain > kLeastGain)) continue;
      // Of the two, the one that is less well known is timed.
      if (own->doubt >= leader.doubt) wanted.emplace_back(-gain, config);
      if (own->doubt <= leader.doubt) for_leader = std::max(for_leader, gain);
    }
  }
  if (for_leader > 0) wanted.emplace_back(-for_leader, order.front());
  return in_order(std::move(wanted));
}

void LiveStudy::observe(LiveTiming timing) {
  note(timing.call);
  unsaved_.timings.push_back(timing);
  timings_.push_back(std::move(timing));
  refit({timings_.back().config});
}

bool LiveStudy::keep(const LiveCall& call) {
  const auto octave = [](const LiveCall& of) { return std::ilogb(of.sizes.at(0)); };
  int alike = 0;
  for (const LiveCall& kept : calls_) {
    alike += octave(kept) == octave(call) ? 1 : 0;
    if (alike == kCallsInAnOctave || kept.sizes == call.sizes) return false;
  }
  calls_.push_back(call);
  return true;
}

void LiveStudy::note(const LiveCall& call) {
  if (keep(call)) unsaved_.calls.push_back(call);
}

void LiveStudy::take_over(const std::vector<LiveBatch>& batches) {
  std::set<std::size_t> changed;
  for (const LiveBatch& batch : batches) {
    std::vector<std::size_t> ours;
    for (const std::string& config : batch.configs) ours.push_back(index_of(config));
    const auto in_our_order = [&](const LiveCall& theirs) {
      LiveCall call{theirs.sizes, std::vector<std::int64_t>(configs_.size())};
      for (std::size_t i = 0; i < theirs.blocks.size(); ++i) {
        call.blocks[ours[i]] = std::max(call.blocks[ours[i]], theirs.blocks[i]);
      }
      return call;
    };
    for (const LiveCall& call : batch.calls) keep(in_our_order(call));
    for (const auto& [call, config, us, resident] : batch.timings) {
      timings_.push_back({in_our_order(call), ours[config], us, resident});
      changed.insert(ours[config]);
    }
  }
  if (!changed.empty()) refit({changed.begin(), changed.end()});
}

void LiveStudy::refit(const std::vector<std::size_t>& changed_configs) {
  // Timings that were under way, and those of other ranks, still arrive after the budget's end.
  const bool just_spent = budget_left() == 0 && fitted_ < budget();
  if (fit_ && !just_spent &&
      static_cast<double>(timings_.size()) < kRefitGrowth * static_cast<double>(fitted_)) {
    for (const std::size_t config : changed_configs) fit_->update(timings_, config);
    return;
  }
  fit_.emplace(timings_, sms_);
  fitted_ = timings_.size();
}

LiveBatch LiveStudy::take_unsaved() {
  return {kind_, configs_, std::exchange(unsaved_.timings, {}), std::exchange(unsaved_.calls, {})};
}

std::vector<std::size_t> LiveStudy::ranking(const LiveCall& call,
                                            std::span<const double> prior_us) const {
  return best_first(estimates(call, prior_us));
}

std::vector<double> LiveStudy::predict_us(const LiveCall& call) const {
  std::vector<double> times_us;
  for (const auto& estimate : estimates(call, {})) {
    times_us.push_back(estimate ? std::exp(estimate->cautious()) : 0);
  }
  return times_us;
}

std::vector<std::size_t> LiveStudy::winners() const {
  if (!fit_) return indices(frozen_.curves.size());
  std::set<std::size_t> found;
  for (const LiveCall& call : calls_) {
    if (const auto order = ranking(call, {}); !order.empty()) found.insert(order.front());
  }
  return {found.begin(), found.end()};
}

FrozenKind LiveStudy::freeze() const {
  FrozenKind frozen{kind_, {}, model()};
  frozen.model.curves.clear();
  for (const std::size_t config : winners()) {
    frozen.configs.push_back(configs_[config]);
    frozen.model.curves.push_back(model().curves[config]);
  }
  return frozen;
}

LiveStudy::Summary LiveStudy::summary() const {
  Summary summary{.timings = timings_.size(),
                  .configs = configs_.size(),
                  .timed_configs = timed_configs(),
                  .winners = winners().size(),
                  .by_buckets = model().misfit > kBucketsDecideFrom};
  if (timings_.empty()) return summary;
  // For each config, the sum of how far it is behind the pick where it can run.
  std::vector<double> behind(configs_.size());
  std::vector<std::size_t> runs(configs_.size());
  std::size_t open_calls = 0;
  for (const LiveCall& call : calls_) {
    const Estimates all = estimates(call, {});
    const std::vector<std::size_t> order = best_first(all);
    for (const std::size_t config : order) {
      behind[config] += all[config].value().log_us - all[order.front()].value().log_us;
      ++runs[config];
    }
    // One that was never timed may well not compile.
    open_calls += std::ranges::any_of(ask(call, {}), [&](auto c) { return all[c].has_value(); });
  }
  summary.learned = budget_left() == 0 || (can_compare() && open_calls <= calls_.size() / 20);
  const auto gain_over = [&](std::size_t config) {
    return std::exp(behind[config] / static_cast<double>(std::max<std::size_t>(runs[config], 1)));
  };
  summary.over_single = summary.over_first = gain_over(timings_.front().config);
  for (std::size_t config = 0; config < runs.size(); ++config) {
    if (runs[config] == calls_.size()) {
      summary.over_single = std::min(summary.over_single, gain_over(config));
    }
  }
  return summary;
}

}  // namespace wavetune::detail
