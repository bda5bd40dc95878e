// Runs independent jobs in forked children, one for each core, up to 32.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "measure/child_process.hpp"
#include "tune/failure.hpp"

namespace wavetune::detail {

struct JobResult {
  enum class Ending { returned, threw, crashed, timed_out };

  Ending ending = Ending::returned;
  /// What the job returned, or why it did not: its exception's message, a signal or a timeout.
  std::string bytes;
};

/// What it means for a config that its compile ended so.
Failure compile_failure(const JobResult& result);

/// Runs job(0) to job(count - 1), started in that order. A job sees a copy of this process's memory
/// and must not call the CUDA driver. One that crashes or outlasts `limit` fails alone.
///
/// `finished` runs on the calling thread as results arrive; returning false abandons the rest. No
/// child outlives the call, or this process.
void run_in_processes(std::size_t count, std::chrono::milliseconds limit,
                      const std::function<std::string(std::size_t)>& job,
                      const std::function<bool(std::size_t, const JobResult&)>& finished,
                      const ProcessHooks& hooks = {});

}  // namespace wavetune::detail
