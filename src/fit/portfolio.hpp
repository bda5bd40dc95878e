// Chooses the few configs that a table keeps, and those that each band scores.
#pragma once

#include <span>
#include <vector>

#include "select/table.hpp"
#include "store/recording.hpp"

namespace wavetune::detail {

struct Portfolio {
  /// Indices into the recording's configs, the most useful first.
  std::vector<std::size_t> configs;
  /// Its bands index `configs`.
  WaveModel model;
};

/// Adds configs greedily, each time the one that most lowers the mean log slowdown. That is taken
/// over the measured shapes and over thousands of shapes near them, which the curves stand in for:
/// measured shapes alone are too few to show where one tile's waves fill better than another's.
///
/// A band gets no config that failed on a shape in or beside it, nor one never measured there.
Portfolio choose_portfolio(const Recording& recording, std::span<const core::Curve> curves,
                           std::span<const double> trial_weights, std::size_t most_configs);

}  // namespace wavetune::detail
