// The paper's sparse sampling.
#pragma once

#include "tune/planner.hpp"

namespace wavetune::detail {

/// For each macro config: waves 1 to W, I grids in each, and every loop anchor, with all of its
/// micro configs. Each pass covers every wave and anchor once, so a plan that the budget cuts short
/// is thinner everywhere rather than missing its last tiles.
class AnchorPlanner final : public Planner {
 public:
  AnchorPlanner(const PlanInputs& inputs, int waves, int intervals,
                std::span<const double> loop_anchors);

  std::optional<Request> ask(double seconds_left) override;
  void tell(std::span<const double> latencies_us) override;
  [[nodiscard]] std::optional<double> share_done() const override;

  [[nodiscard]] const std::vector<Request>& plan() const { return plan_; }

 private:
  const PlanInputs& inputs_;
  std::vector<Request> plan_;
  std::size_t next_ = 0;
  /// The longest request so far: the allowance for the next one.
  double longest_s_ = 0;
};

}  // namespace wavetune::detail
