// A curve is only a guess far from its config's timings, and must not win picks there.
#pragma once

#include "select/core/wave_band.hpp"
#include "store/recording.hpp"

namespace wavetune::detail {

struct FarWin {
  std::size_t trial;
  std::uint32_t config;
};

/// Where a config's curve beats that of the best measured config, on a shape far outside the ranges
/// that it was measured in. There is one curve for each config, and each config has a timing.
std::vector<FarWin> far_wins(const Recording& recording, std::span<const core::Curve> curves);

/// With a timing for each of `wins` that makes it a clear loss.
Recording with_assumed_losses(Recording recording, std::span<const FarWin> wins);

/// The configs that have next to none of `wins`.
std::vector<Config> modest_configs(const Recording& recording, std::span<const FarWin> wins);

}  // namespace wavetune::detail
