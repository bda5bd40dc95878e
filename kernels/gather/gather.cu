// Copies rows to where a product wants them, and quantises them on the way.
#include "gather/layout.hpp"
#include "grouped_gemm/routing.cuh"
#include "sm90/overlap.cuh"
#include "sm90/quantize.cuh"

namespace gather_kernel {

using namespace sm90;
using grouped_kernel::FewPairs;
using grouped_kernel::Routing;

constexpr Element kElement = Element::ELEMENT;

/// Whole block.
__device__ inline float scale_of_row(const Job& job, const uint4* row) {
  __shared__ u32 of_warps[kThreads / kWarpThreads];
  float most = 0;
#pragma unroll 4
  for (int unit = static_cast<int>(threadIdx.x); unit < job.columns / 8; unit += kThreads) {
    most = fmaxf(most, EightValues::of<kElement>(__ldcg(row + unit)).largest());
  }
  // Floats that are not negative are in the order of their bits.
  u32 bits = __reduce_max_sync(kAllLanes, __float_as_uint(most));
  if (lane_index() == 0) of_warps[threadIdx.x / kWarpThreads] = bits;
  __syncthreads();  // Each warp's largest is written before the others read it.
  for (const u32 other : of_warps) bits = max(bits, other);
  return EightValues::scale_of_row(__uint_as_float(bits), job.powers_of_two != 0);
}

/// The rows that a block's row goes to.
class Places {
 public:
  /// Whole block.
  __device__ explicit Places(const Routing& routing) : routing_(routing) {
    if (routing.ids == nullptr || routing.tokens != nullptr) return;
    __shared__ __align__(16) u32 keys[kThreads];
    const FewPairs pairs(routing, keys);
    sorted()[threadIdx.x] = pairs.own_row();
    if (blockIdx.x == 0 && blockIdx.y == 0) {
      pairs.place_own(routing, sorted()[threadIdx.x]);
      for (int own = static_cast<int>(threadIdx.x); own < routing.experts; own += kThreads) {
        routing.ends[own] = pairs.end_of(own);
      }
    }
    __syncthreads();  // All rows are known before any is looked up.
  }

  template <typename Store>
  __device__ void for_each(const Store& store) const {
    if (routing_.ids == nullptr) return store(blockIdx.x);
    const int first = static_cast<int>(blockIdx.x) * routing_.top_k;
#pragma unroll 4
    for (int pair = first; pair < first + routing_.top_k; ++pair) {
      const int row = routing_.tokens == nullptr ? sorted()[pair] : __ldcg(routing_.places + pair);
      if (row >= 0) store(row);
    }
  }

 private:
  __device__ static int* sorted() {
    __shared__ int rows[kThreads];
    return rows;
  }

  const Routing& routing_;
};

/// One block for each row and share of its stretches. A row is read once for all its places.
extern "C" __global__ void __launch_bounds__(kThreads)
    wavetune_gather(const __grid_constant__ Job job) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const char* const from = static_cast<const char*>(job.from) + blockIdx.x * job.from_row_bytes;
  const auto* const wide = reinterpret_cast<const uint4*>(from);
  const Places places(job.routing);
  float scale = job.way == Way::by_row ? scale_of_row(job, wide) : 0;
  for (u32 first = blockIdx.y * kThreads; first * 8 < job.columns; first += gridDim.y * kThreads) {
    const u32 unit = first + threadIdx.x;
    const u32 block = unit / kBlockLanes;
    const bool inside = unit * 8 < job.columns;
    const uint4 bits = inside && job.way != Way::quantized ? __ldcg(wide + unit) : uint4{};
    const auto values = EightValues::of<kElement>(bits);
    if (job.way == Way::by_block) scale = values.scale_of_block(job.powers_of_two != 0);
    if (!inside) break;
    if (job.given.data != nullptr) {
      scale = __ldcg(job.given.data + blockIdx.x * job.given.row_stride +
                     block * job.given.block_stride);
    }
    const uint2 narrow = job.way == Way::quantized
                             ? __ldcg(reinterpret_cast<const uint2*>(from) + unit)
                             : values.over(scale);
    const bool writes_scale = job.scales.data != nullptr &&
                              (job.scales.block_stride == 0 ? unit : unit % kBlockLanes) == 0;
    places.for_each([&](u32 row) {
      char* const to = static_cast<char*>(job.to) + row * job.to_row_bytes;
      if (job.way == Way::copy) {
        reinterpret_cast<uint4*>(to)[unit] = bits;
      } else {
        reinterpret_cast<uint2*>(to)[unit] = narrow;
      }
      if (!writes_scale) return;
      const_cast<float*>(
          job.scales.data)[row * job.scales.row_stride + block * job.scales.block_stride] = scale;
    });
  }
}

}  // namespace gather_kernel
