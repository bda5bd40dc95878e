// A measurer in a child process.
#pragma once

#include "measure/watched.hpp"

namespace wavetune::detail {

/// Forks a child that calls `make`, and returns a stand-in for what it made, whose family and
/// configs must be the given ones. The child's exceptions are thrown again here. If it dies, or one
/// step outlasts `kernel_timeout_s`, the stand-in throws Fault.
std::unique_ptr<Watched> start_worker(const Family& family, const std::vector<Config>& configs,
                                      const WatchedMaker& make, double kernel_timeout_s);

/// Calls `read` in a forked child, so that this process need not start the driver.
Device read_in_child(const std::function<Device()>& read);

}  // namespace wavetune::detail
