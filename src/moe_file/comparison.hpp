// Compares configs with those that a serving engine uses now, and finds where the winner changes.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "measure/candidates.hpp"

namespace wavetune::detail {

/// What an engine's file says: each config holds from its number of tokens up to the next one's.
/// The first is at 1.
using Schedule = std::map<std::int64_t, std::size_t>;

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

struct Comparison {
  Schedule schedule;
  /// For an engine that takes the nearest key, and the lower of two as near. They give exactly the
  /// schedule, with one key for each of its entries where that can be done and two where not.
  std::map<std::int64_t, std::size_t> keys;
  /// At each measured size, over the current config; infinite if that does not work.
  std::map<std::int64_t, double> speedups;
  /// The sizes at which the current config stays only because nothing was measured.
  std::vector<std::int64_t> unmeasured;
};

/// A shape is `{tokens}`, and each `measure` must draw a new routing for it. Throws Error if on
/// some number of tokens no config works.
Comparison compare_configs(Candidates& candidates, const ComparisonPlan& plan);

}  // namespace wavetune::detail
