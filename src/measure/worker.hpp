// Candidates in a child process, the worker.
#pragma once

#include "measure/candidates.hpp"
#include "measure/child_process.hpp"

namespace wavetune::detail {

/// The worker's side: calls `make`, and answers for what it made until the parent is gone.
void serve(const Channel& channel, const CandidatesMaker& make, double kernel_timeout_s);

/// Forks a worker that runs `main`, which must end up in `serve` with this family and these
/// configs. The result passes each call on, and throws again what the worker threw. It throws Fault
/// if the worker dies or a launch times out.
std::unique_ptr<Candidates> start_worker(const Family& family, const std::vector<Config>& configs,
                                         const ChildProcess::Main& main,
                                         const ProcessHooks& hooks = {});

/// Calls `read` in a forked child, so that this process need not start the driver.
Device read_in_child(const std::function<Device()>& read);

}  // namespace wavetune::detail
