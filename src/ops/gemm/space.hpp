#pragma once

#include <vector>

#include "ops/gemm/variant.hpp"

namespace wavetune::detail {

/// The variants that the tuner chooses among on this device. The kernel can be built many more
/// ways; these are the regions in which winners lie, kept to what compiles in about ten seconds.
std::vector<GemmVariant> gemm_space(const Device& device);

}  // namespace wavetune::detail
