// The GEMM as the tuner sees it: a CudaKernel like any user's.
#pragma once

#include <span>

#include "ops/gemm/variant.hpp"
#include "wavetune/cuda_kernel.hpp"

namespace wavetune::detail {

/// Its buffers are a, b, c and bias. It is checked with the bias and timed without.
CudaKernel tunable_gemm(const Device& device, DataType type, std::span<const GemmVariant> variants);

}  // namespace wavetune::detail
