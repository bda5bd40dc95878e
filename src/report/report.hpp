#pragma once

#include <span>
#include <string>

#include "fit/baselines.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// One HTML page that loads nothing and runs no script. With a recording, `pickers` holds the
/// table's outcomes on it, then the baselines'.
std::string to_html_report(const Selector& selector, const Recording* recording,
                           std::span<const Baseline> pickers);

/// "1.006 geometric mean, 1.03 at the 95th percentile, 1.08 worst, on 195 shapes".
std::string describe_score(const Score& score);

}  // namespace wavetune::detail
