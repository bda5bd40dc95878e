// Reads the ids of a Routing.
#pragma once

#include "grouped_gemm/layout.hpp"

namespace grouped_kernel {

/// -1 for an id that names no expert.
__device__ inline int expert_of(const Routing& routing, int pair) {
  const long long id = routing.wide_ids != 0 ? static_cast<const long long*>(routing.ids)[pair]
                                             : static_cast<const int*>(routing.ids)[pair];
  return id >= 0 && id < routing.experts ? static_cast<int>(id) : -1;
}

}  // namespace grouped_kernel
