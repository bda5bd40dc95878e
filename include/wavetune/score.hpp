#pragma once

#include <cstddef>

namespace wavetune {

/// Slowdown is the picked config's latency over the best config's, on one shape.
struct Score {
  double geomean = 0;
  double p95 = 0;
  double worst = 0;
  /// The shapes in those figures.
  std::size_t shapes = 0;
  /// Shapes left out because the pick was not measured on them, or failed on them.
  std::size_t unmeasured = 0;
  std::size_t failed = 0;
};

}  // namespace wavetune
