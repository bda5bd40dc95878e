// Exhaustive search on one shape: what picks are scored against.
#pragma once

#include "fit/scoring.hpp"
#include "tune/measurer.hpp"

namespace wavetune::detail {

struct SearchResult {
  std::size_t best = 0;
  /// One for each config, from the last round that it took part in.
  std::vector<double> latencies_us;
};

/// How often to run a kernel of this length for a median that is good to about 0.5%.
int repeats_for(double latency_us);

/// Runs each config once, then the leaders in two narrowing rounds. The winner's time is biased
/// low by its having won: time it again before comparing anything with it.
SearchResult search(Measurer& measurer, const Shape& shape, std::span<const std::size_t> configs);

/// Times the pick, which is one of the searched `configs`, again beside the winner.
Outcome time_beside_best(Measurer& measurer, const Shape& shape, std::size_t picked,
                         std::span<const std::size_t> configs, const SearchResult& found);

}  // namespace wavetune::detail
