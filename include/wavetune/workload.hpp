#pragma once

#include <vector>

#include "wavetune/family.hpp"

namespace wavetune {

struct WeightedShape {
  Shape shape;
  /// How much the shape matters beside the others, such as how often it runs.
  double weight = 1;
};

/// The shapes that a user expects to run.
using Workload = std::vector<WeightedShape>;

}  // namespace wavetune
