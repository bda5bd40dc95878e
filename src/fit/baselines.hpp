// Other ways to pick, for a table to be compared with.
#pragma once

#include <string>
#include <vector>

#include "fit/scoring.hpp"

namespace wavetune::detail {

struct Baseline {
  /// "fixed", "nearest", "step_only", "linear_only", "paper" or "oracle".
  std::string name;
  /// "train", "anchors", "cross-validation", or empty for the oracle.
  std::string fitted_on;
  std::vector<Outcome> outcomes;
};

/// Judges each baseline on `scored`. One fixed config and the nearest profiled shape learn from
/// `train`; the paper's method and its ablations from `anchors`, else from `train`. Without one,
/// they are cross-validated on `scored`, so none is ever scored on a shape that it learnt from.
std::vector<Baseline> score_baselines(const Recording& scored, const Device& device,
                                      const Recording* train, const Recording* anchors);

}  // namespace wavetune::detail
