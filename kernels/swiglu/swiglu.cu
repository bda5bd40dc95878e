// out = silu(gate) * up, in one pass over `units` times 8 elements. Each row of `row_units` of
// the inputs is followed by a gap.
#include "sm90/fragment.cuh"

namespace swiglu_kernel {

using namespace sm90;

constexpr Element kElement = Element::ELEMENT;

__device__ inline u32 swiglu_pair(u32 gates, u32 ups) {
  const auto at = [&](int shift) {
    return swiglu(widen<kElement>(static_cast<u16>(gates >> shift)),
                  widen<kElement>(static_cast<u16>(ups >> shift)));
  };
  return pack<kElement>(at(0), at(16));
}

extern "C" __global__ void wavetune_swiglu(const uint4* gates, const uint4* ups, uint4* out,
                                           long long units, long long row_units, long long gap) {
  const long long unit = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (unit >= units) return;
  const long long from = gap == 0 ? unit : unit + unit / row_units * gap;
  const uint4 gate = gates[from];
  const uint4 up = ups[from];
  out[unit] = {swiglu_pair(gate.x, up.x), swiglu_pair(gate.y, up.y), swiglu_pair(gate.z, up.z),
               swiglu_pair(gate.w, up.w)};
}

}  // namespace swiglu_kernel
