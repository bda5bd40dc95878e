// What to measure next. A planner never measures: it is asked, and then told.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "tune/journal.hpp"
#include "wavetune/tune.hpp"

namespace wavetune::detail {

struct Request {
  Shape shape;
  std::vector<std::size_t> configs;
  int repeats = 1;
};

class Planner {
 public:
  virtual ~Planner() = default;

  /// Nothing once the plan is done, or no request is expected to end in the time that is left.
  virtual std::optional<Request> ask(double seconds_left) = 0;
  /// The latencies for the last request, in its order. True if its shape went into the journal.
  virtual bool tell(std::span<const double> latencies_us) = 0;
};

/// What measuring allows, and costs.
struct Limits {
  std::function<bool(const Shape&)> fits = [](const Shape&) { return true; };
  std::function<Costs()> costs = [] { return Costs(); };
  /// The budget's clock.
  std::function<double()> clock_s = [] { return 0.0; };
};

/// What every planner works with. It must outlive the planner, and not change.
struct PlanInputs {
  const Subject& subject;
  const TuneOptions& options;
  /// The configs that may be requested.
  std::vector<std::size_t> ready;
  /// Holds what was measured before, and takes each finished shape.
  Journal& journal;
  Limits limits;
  /// That of the options, scaled to the subject's GPU.
  std::optional<Selector> prior;
};

}  // namespace wavetune::detail
