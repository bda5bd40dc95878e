// Compares configs with those that a serving engine uses now, and finds where the winner changes.
#pragma once

#include <functional>
#include <vector>

#include "measure/candidates.hpp"
#include "moe_file/schedule.hpp"

namespace wavetune::detail {

struct ComparisonPlan {
  /// The first is the current schedule. It stays wherever nothing is shown to beat it, and from its
  /// first entry above `most_tokens` on.
  std::vector<Schedule> baselines;
  /// The configs to try on a number of tokens, the likeliest first.
  std::function<std::vector<std::size_t>(std::int64_t)> shortlist;
  std::int64_t most_tokens = 1;
  /// Never measured.
  std::vector<std::int64_t> held_out;
  /// On the candidates' clock.
  double end_s = 0;
};

/// What was measured on one number of tokens.
struct SizeResult {
  std::int64_t tokens = 0;
  double chosen_us = 0;
  /// Infinite if the current config does not work.
  double current_us = 0;
};

struct Comparison {
  Schedule schedule;
  std::vector<SizeResult> results;
  /// The sizes at which the current config stays only because nothing was measured.
  std::vector<std::int64_t> unmeasured;
};

/// A shape is `{tokens}`, and each `measure` must draw a new routing for it. Throws Error if on
/// some number of tokens no config works.
Comparison compare_configs(Candidates& candidates, const ComparisonPlan& plan);

}  // namespace wavetune::detail
