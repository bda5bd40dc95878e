// What is known of one kind of call from its live calls, and which config a call should try.
#pragma once

#include <memory>

#include "fit/live_fit.hpp"

namespace wavetune::detail {

/// Configs are known by their text. A `prior_us` is what another table predicts for each config; it
/// may be empty, and has 0 for a config that the table does not know.
class LiveStudy {
 public:
  LiveStudy(CallKind kind, int sms);
  /// It never learns.
  explicit LiveStudy(FrozenKind frozen);

  /// Adds the config if it is new.
  std::size_t index_of(const std::string& config);

  /// The configs whose time on this call could change its pick, the most telling first.
  [[nodiscard]] std::vector<std::size_t> ask(const LiveCall& call,
                                             std::span<const double> prior_us) const;
  void observe(LiveTiming timing);
  /// Keeps a few calls of each size. Those that are timed are mostly near ties, and no fair sample.
  void note(const LiveCall& call);
  /// Timings that were saved earlier, or by other processes.
  void take_over(const std::vector<LiveBatch>& batches);
  /// What was observed since the last call.
  LiveBatch take_unsaved();

  /// The configs that the call allows and of which anything is known, the best first.
  [[nodiscard]] std::vector<std::size_t> ranking(const LiveCall& call,
                                                 std::span<const double> prior_us) const;
  /// One for each config, and 0 where nothing is known.
  [[nodiscard]] std::vector<double> predict_us(const LiveCall& call) const;

  /// The timed calls that it may still ask for.
  [[nodiscard]] std::size_t budget_left() const;
  /// The configs that are the pick for some call that was noted.
  [[nodiscard]] std::vector<std::size_t> winners() const;
  /// Needs a timing.
  [[nodiscard]] FrozenKind freeze() const;

  struct Summary {
    std::size_t timings = 0;
    std::size_t configs = 0;
    std::size_t timed_configs = 0;
    std::size_t winners = 0;
    /// Whether the budget is spent, or no call so far has anything left to try.
    bool learned = false;
    /// Whether the curves are so far off that the buckets decide.
    bool by_buckets = false;
    /// Predicted, on the noted calls: over the config that ran first, and the best single one.
    double over_first = 1;
    double over_single = 1;
  };
  [[nodiscard]] Summary summary() const;

  [[nodiscard]] const CallKind& kind() const { return kind_; }
  [[nodiscard]] const std::vector<std::string>& configs() const { return configs_; }
  /// Whether it has an opinion on two configs or more.
  [[nodiscard]] bool can_compare() const { return !frozen_.curves.empty() || timed_configs() > 1; }

 private:
  using Estimates = std::vector<std::optional<Estimate>>;

  [[nodiscard]] const LiveModel& model() const { return fit_ ? fit_->model() : frozen_; }
  [[nodiscard]] std::size_t budget() const;
  [[nodiscard]] std::size_t timed_configs() const;
  [[nodiscard]] Estimates estimates(const LiveCall& call, std::span<const double> prior_us) const;
  /// False if it has enough calls of that size, or this very one.
  bool keep(const LiveCall& call);
  void refit(const std::vector<std::size_t>& changed_configs);

  CallKind kind_;
  int sms_;
  std::vector<std::string> configs_;
  std::map<std::string, std::size_t> indices_;
  std::vector<LiveTiming> timings_;
  std::vector<LiveCall> calls_;
  LiveBatch unsaved_;
  std::optional<LiveFit> fit_;
  /// How many timings the last whole fit had.
  std::size_t fitted_ = 0;
  /// Has no curve unless the study is frozen.
  LiveModel frozen_;
};

}  // namespace wavetune::detail
