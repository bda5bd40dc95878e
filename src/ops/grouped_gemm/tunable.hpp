// The grouped GEMM as the tuner sees it.
#pragma once

#include "base/device.hpp"
#include "wavetune/cuda_kernel.hpp"

namespace wavetune::detail {

Family grouped_family();

/// Its buffers are a, b, c and ends.
CudaKernel tunable_grouped_gemm(const Device& device, DataType type);

}  // namespace wavetune::detail
