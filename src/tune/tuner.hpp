// One tuning run: a loop that measures what a study asks for, within a budget.
#pragma once

#include "tune/measurer.hpp"
#include "wavetune/tune.hpp"

namespace wavetune::detail {

struct TuneOutcome : TuneResult {
  /// One for each of `dropped`.
  std::vector<Failure::Kind> failure_kinds;
};

/// Throws InputError, naming the option.
void validate_options(const TuneOptions& options, const Family& family);

/// The budget is counted on the measurer's clock. The cache policy and memory limit in `options`
/// are the measurer's business.
TuneOutcome run_tuner(Measurer& measurer, const TuneOptions& options);

}  // namespace wavetune::detail
