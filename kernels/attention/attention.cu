// softmax(Q * K^T * scale) * V. Two warps feed shared memory by TMA; consumer warpgroups multiply
// by wgmma.
#include "attention/consumer.cuh"
#include "attention/producer.cuh"

namespace attention_kernel {

constexpr int kThreads = kLayout.threads();
constexpr bool kMoveRegisters = kLayout.moves_registers();

extern "C" __global__ void __launch_bounds__(kThreads, RESIDENT_BLOCKS)
    wavetune_attention(const __grid_constant__ BoxMaps q, const __grid_constant__ BoxMaps k,
                       const __grid_constant__ BoxMaps v, const __grid_constant__ Problem problem) {
  const int warp = warp_index();
  if (warp == kConsumerWarps && elect_one()) {
    prefetch(q);
    prefetch(k);
    prefetch(v);
  }
  if (warp == 0 && elect_one()) {
    const Rings rings;
    rings.queries.init(kConsumerWarps);
    rings.keys.init(kConsumerWarps);
    rings.values.init(kConsumerWarps);
    publish_barriers();
  }
  __syncthreads();  // The barriers exist before they are used.

  if (warp >= kConsumerWarps) {
    if constexpr (kMoveRegisters) shrink_producer<kConsumers>();
    if (warp == kConsumerWarps && elect_one()) produce_queries_and_keys(q, k, problem);
    if (warp == kConsumerWarps + 1 && elect_one()) produce_values(v, problem);
    if constexpr (SPLIT_K > 1) {
      __syncwarp();
      cluster_sync();  // These two are those of `merge_rows`.
      cluster_sync();
    }
  } else {
    if constexpr (kMoveRegisters) grow_consumer<kConsumers>();
    Consumer(problem, warp).run();
  }
}

}  // namespace attention_kernel
