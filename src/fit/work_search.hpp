// Which of a call's sizes make up the work of a block.
#pragma once

#include <span>

#include "store/live_file.hpp"

namespace wavetune::detail {

struct WorkFound {
  std::vector<WorkFactor> factors;
  double loss = 0;
};

/// The terms' times, none negative, that best give each of `times_us` in relative terms.
LiveTerms fit_terms(std::span<const LiveTerms> amounts, std::span<const double> times_us);

/// Changes the model's factors one at a time, for as long as one curve for all configs then fits
/// the timings clearly better.
WorkFound search_work(const LiveModel& model, std::span<const LiveTiming* const> timings);

}  // namespace wavetune::detail
