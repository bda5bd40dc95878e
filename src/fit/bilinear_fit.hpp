// Fits the paper's two tables to a recording.
#pragma once

#include <vector>

#include "family/tiling.hpp"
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

/// Configs with the same tile and cluster, of which a wave holds as many.
struct MacroConfig {
  Tiling tiling;
  /// As in core::Macro.
  double clusters;
  std::vector<std::size_t> configs;

  [[nodiscard]] core::Extent extent(const CoreShape& shape) const;
  /// The rows (see core::rows_of) that give a grid of the same aspect as this shape's.
  [[nodiscard]] core::Range aspect(const CoreShape& shape) const;
};

std::vector<MacroConfig> macro_configs(const Recording& recording, int sms);

/// The model's micro configs index the recording's configs. Where macro configs were compared on
/// the same shapes, each is fitted by aspect, and kept for those in which it helps. Otherwise each
/// has one fit, without its samples past wave `waves` unless it has no others.
BilinearModel fit_bilinear(const Recording& recording, int sms, int waves,
                           const std::vector<double>& loop_anchors, BilinearForm form);

}  // namespace wavetune::detail
