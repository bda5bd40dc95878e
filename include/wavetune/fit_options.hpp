#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "wavetune/config.hpp"
#include "wavetune/selector.hpp"
#include "wavetune/workload.hpp"

namespace wavetune {

enum class Model {
  /// Sees memory traffic, resident blocks, tile fill and the longest block.
  wave,
  /// The paper's: a plane in (G, L) for each tile and wave.
  bilinear,
};

/// How measurements become a table.
struct FitOptions {
  Model model = Model::wave;
  /// Only configs with these values are considered.
  Config pins;

  /// For Model::wave: the most configs that the table keeps, and the shapes that matter most.
  std::size_t max_configs = 128;
  Workload workload;

  /// For Model::bilinear: W, and the loop anchors (if empty, the family's usual ones).
  int waves = 32;
  std::vector<double> loop_anchors;

  /// For Model::wave: a table of the same kernel from another GPU or compiler. It stands in for
  /// what was not measured, and gives way as measurements come in.
  std::optional<Selector> prior;
};

}  // namespace wavetune
