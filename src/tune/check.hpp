// Whether a table still suits the kernel, the compiler and the GPU that are here.
#pragma once

#include "select/table.hpp"
#include "tune/measurer.hpp"
#include "wavetune/tune.hpp"

namespace wavetune::detail {

struct Checkup {
  /// Each difference between what the table was made on and what is here.
  std::vector<std::string> changes;
  /// Of the table's configs.
  std::vector<DroppedConfig> broken;
  /// On new shapes, against a search of all configs.
  Score score;
  /// Measured over predicted time of the picks: the median.
  double drift = 0;
  /// Why it should be tuned again; empty if it need not be.
  std::string verdict;
};

/// Takes about `options.budget_s`, and stores nothing. Throws InputError if the table is not of the
/// measurer's kernel.
Checkup check_table(const Table& table, Measurer& measurer, const TuneOptions& options);

}  // namespace wavetune::detail
