// Attention as the tuner sees it.
#pragma once

#include "base/device.hpp"
#include "wavetune/cuda_kernel.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// In a shape, and in the family's dimensions.
constexpr std::size_t kHeadDimColumn = 5;

Family attention_family(int head_dim);

inline AttentionShape attention_shape(const Shape& shape) {
  return {shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], shape[6] != 0};
}

/// Its buffers are q, k, v and out, each packed. The keys and values are cold, as in a cache.
CudaKernel tunable_attention(const Device& device, DataType type, int head_dim);

}  // namespace wavetune::detail
