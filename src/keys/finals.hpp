// Races settings against the one that an engine uses now, and finds where the winner changes.
#pragma once

#include <functional>
#include <vector>

#include "keys/steps.hpp"

namespace wavetune::detail {

/// Whatever runs the engine's kernel.
class Referee {
 public:
  virtual ~Referee() = default;

  /// Compiles what each setting needs at its tokens, in about this order, until the clock says so.
  virtual void compile(const std::vector<Step>& entries, double until_s) = 0;

  /// One run of each setting on one new routing, in microseconds: infinity for a setting that is
  /// wrong or cannot run, and kSkipped for one that is not compiled.
  virtual std::vector<double> race(std::int64_t tokens,
                                   const std::vector<std::size_t>& settings) = 0;

  [[nodiscard]] virtual double clock_s() const = 0;
};

struct Contest {
  /// The first is the incumbent. It stays wherever nothing is shown to beat it, and from its first
  /// step above `most_tokens` on.
  std::vector<Steps> rivals;
  /// The settings to try on a number of tokens, the likeliest first.
  std::function<std::vector<std::size_t>(std::int64_t)> nominees;
  std::int64_t most_tokens = 1;
  /// Never measured.
  std::vector<std::int64_t> held_out;
  double end_s = 0;
};

/// What was measured on one number of tokens, for the setting that was chosen there.
struct Verdict {
  std::int64_t tokens = 0;
  double chosen_us = 0;
  /// Infinite if it does not work.
  double incumbent_us = 0;
};

struct Standings {
  Steps steps;
  std::vector<Verdict> verdicts;
  /// Where the incumbent stays only because time ran out.
  std::vector<std::int64_t> unmeasured;
};

/// Throws Error if on some number of tokens no setting works.
Standings run_finals(Referee& referee, const Contest& contest);

}  // namespace wavetune::detail
