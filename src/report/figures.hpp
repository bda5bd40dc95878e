// The report's figures, each as HTML.
#pragma once

#include <string>

#include "fit/baselines.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::detail {

/// Latency against the number of blocks for one config, and measured against predicted for all.
/// Without a recording, only the prediction is drawn.
std::string staircase_figure(const PreparedTable& prepared, const Recording* recording);

/// Which config is picked over two of the family's dimensions.
std::string winners_figure(const PreparedTable& prepared);

/// The share of shapes within each slowdown, for each way of picking.
std::string slowdown_figure(std::span<const Baseline> pickers);

/// The config without the parameters that are the same in all of `among`.
std::string short_label(const Config& config, std::span<const Config> among);

}  // namespace wavetune::detail
