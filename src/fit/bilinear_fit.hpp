// Fits the paper's two tables to a recording.
#pragma once

#include <vector>

#include "select/table.hpp"
#include "store/recording.hpp"

namespace wavetune::detail {

/// The paper's form, and its two ablations.
enum class BilinearForm {
  whole,
  /// Flat within each wave: no term in G.
  step_only,
  /// One plane for all waves.
  linear_only,
};

/// The model's micro configs index the recording's configs. Samples past wave `waves` are not used,
/// unless a macro config has no others.
BilinearModel fit_bilinear(const Recording& recording, int sms, int waves,
                           const std::vector<double>& loop_anchors, BilinearForm form);

}  // namespace wavetune::detail
