// What `evaluate` and `report` share.
#pragma once

#include "cli/options.hpp"
#include "fit/baselines.hpp"

namespace wavetune::cli {

struct Comparison {
  /// With given columns, the largest part that was scored, and the table for that part.
  detail::Recording recording;
  Selector selector;
  /// The table's outcomes on the recording, then the baselines'.
  std::vector<detail::Baseline> pickers;
};

struct ComparisonOptions {
  std::string table;
  std::string recording;
  std::vector<std::string> train;
  std::vector<std::string> anchors;
  /// If not empty, only the rows with these values count.
  Config given;

  /// Adds all, and returns the option for `recording`.
  CLI::Option* add_to(CLI::App& command, const std::string& recording_help);
  /// Throws InputError if no pick was measured on the recording.
  [[nodiscard]] Comparison compare(const Selector& selector) const;
};

}  // namespace wavetune::cli
