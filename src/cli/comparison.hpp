// What `evaluate` and `report` share.
#pragma once

#include "cli/command.hpp"
#include "fit/baselines.hpp"

namespace wavetune::cli {

struct Comparison {
  detail::Recording recording;
  /// The table's outcomes on the recording, then the baselines'.
  std::vector<detail::Baseline> pickers;
};

/// `options` followed by those that say what the baselines learn from.
std::vector<Option> with_baseline_options(std::vector<Option> options);

/// Scores on the argument "recording". Throws InputError if no pick was measured there.
Comparison compare(const Selector& selector, const Arguments& arguments);

}  // namespace wavetune::cli
