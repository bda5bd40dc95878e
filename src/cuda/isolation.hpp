// Using the GPU from a worker process. A child can do that only while its parent has not started
// the CUDA driver, so nothing here starts it.
#pragma once

#include <memory>

#include "tune/measurer.hpp"
#include "wavetune/tune.hpp"

namespace wavetune::detail {

/// As `current_device`, without starting the driver in this process.
Device peek_device();

/// A CudaMeasurer under a Supervisor: in a worker, unless the driver has been started here. If it
/// `remembers`, configs that fault or hang are left out of later tuning runs.
std::unique_ptr<Measurer> supervised_measurer(const CudaKernel& kernel, const TuneOptions& options,
                                              bool remembers);

}  // namespace wavetune::detail
