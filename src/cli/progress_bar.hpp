#pragma once

#include <chrono>
#include <string>

#include "wavetune/tune.hpp"

namespace wavetune::cli {

/// Draws on standard error: one line that redraws on a terminal, a line now and then in a log.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  /// Clears the line, so that what follows starts on a clean one.
  ~ProgressBar();

  void show(const Progress& progress);
  /// For work in equal steps: estimates the time left from the time so far.
  void show(std::string_view stage, std::size_t done, std::size_t total);

 private:
  using Clock = std::chrono::steady_clock;

  bool terminal_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_ = start_;
};

}  // namespace wavetune::cli
