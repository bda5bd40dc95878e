// Candidates in a child process, the worker.
#pragma once

#include "measure/candidates.hpp"
#include "measure/child_process.hpp"

namespace wavetune::detail {

/// The worker's side: calls `make`, and answers for what it made until the parent is gone.
void serve(const Channel& channel, const CandidatesMaker& make, double kernel_timeout_s);

/// Waits for a child that must end up in `serve` with this family and these configs. The result
/// passes each call on, throws again what the worker threw, and stops the worker when it is
/// destroyed. It throws Fault if the worker dies or a launch times out.
std::unique_ptr<Candidates> connect_to(std::shared_ptr<ChildProcess> worker, const Family& family,
                                       const std::vector<Config>& configs);

/// Calls `read` in a forked child, so that this process need not start the driver.
Device read_in_child(const std::function<Device()>& read);

}  // namespace wavetune::detail
