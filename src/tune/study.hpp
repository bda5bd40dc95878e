// What is known of one kernel's configs, and what to measure next. A study never measures.
#pragma once

#include <memory>

#include "select/table.hpp"
#include "tune/planner.hpp"

namespace wavetune::detail {

/// Its owner prepares configs and says how each went. It then alternates `ask` and `tell`, or calls
/// `observe` with timings that it came by itself, and may `fit` at any point.
class Study {
 public:
  /// It starts from the subject's journal. The references must outlive it.
  Study(const Subject& subject, const TuneOptions& options);

  /// The configs that the pins allow, in the order in which to prepare them.
  [[nodiscard]] std::vector<std::size_t> candidates() const;
  /// Lets a prepared config be asked for.
  void admit(std::size_t config, const Resources& resources);
  /// Keeps a config out of plans and tables from now on. False if it was not admitted.
  bool withdraw(std::size_t config);

  void set_limits(Limits limits) { inputs_.limits = std::move(limits); }

  /// Nothing once the plan is done, or no request is expected to end in the time that is left.
  std::optional<Request> ask(double seconds_left);
  /// The latencies for the last request, in its order. True if its shape went into the journal.
  bool tell(std::span<const double> latencies_us);
  /// Latencies that were not asked for.
  void observe(const Shape& shape, std::span<const std::size_t> configs,
               std::span<const double> latencies_us);

  /// Of the admitted configs; before any measurement, the prior. Throws InputError without either.
  /// `set_aside` gets a message on the suspect rows that the fit left out, if any.
  [[nodiscard]] Table fit(std::string* set_aside = nullptr) const;

  [[nodiscard]] const PlanInputs& inputs() const { return inputs_; }
  [[nodiscard]] Journal& journal() { return journal_; }

 private:
  Journal journal_;
  PlanInputs inputs_;
  /// Made by the first `ask` after the configs have changed.
  std::unique_ptr<Planner> planner_;
};

}  // namespace wavetune::detail
