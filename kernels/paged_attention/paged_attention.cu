// Causal attention over a paged cache. Each block does the jobs that the schedule gives it.
#include "paged_attention/consumer.cuh"
#include "paged_attention/producer.cuh"
#include "paged_attention/widen.cuh"
#include "sm90/overlap.cuh"

namespace paged_kernel {

constexpr int kThreads = kLayout.threads();
constexpr bool kMoveRegisters = kLayout.moves_registers();
/// What `shrink_producer` leaves to each of the two other warpgroups of an FP8 kernel.
constexpr int kProducerRegisters = 40;

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    wavetune_paged_attention(const __grid_constant__ BoxMaps q, const __grid_constant__ TensorMap k,
                             const __grid_constant__ TensorMap v,
                             const __grid_constant__ Problem problem) {
  const int warp = warp_index();
  const int producer = warp - kConsumerWarps;
  const Rings rings;
  if (producer == 0 && elect_one()) {
    prefetch(k);
    prefetch(q);
    prefetch(v);
  }
  if (warp == 0 && elect_one()) {
    rings.queries.init(kConsumerWarps);
    rings.keys.init(kConsumerWarps, kFp8 ? kWideningWarps - 1 : 0);
    rings.values.init(kConsumerWarps, kFp8 ? kWideningWarps - 1 : 0);
    if constexpr (kFp8) {
      rings.key_pages.init(kWideningWarps);
      rings.value_pages.init(kWideningWarps);
    }
    publish_barriers();
  }
  __syncthreads();  // The barriers exist before they are used.

  if (producer >= 0) {
    if constexpr (kMoveRegisters) shrink_producer<kConsumers>();
    // Consumers depend on global memory only for a tile, so they need not wait themselves.
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (producer < 2) {
      const bool keys = producer == 0;
      produce_pages(keys ? k : v, keys ? kPagesOffset : kPagesOffset + NUM_STAGES * kPageStageBytes,
                    keys ? rings.key_pages : rings.value_pages, problem);
    } else if (producer == 2 && elect_one()) {
      produce_queries(q, problem);
    }
    if constexpr (kFp8) {
      if (producer < 4) return;
      with_result_type<kElement>(problem.half != 0,
                                 [&]<Element Type>() { widen_pages<Type>(problem); });
    }
  } else {
    if constexpr (kFp8) {
      grow_consumer<2, 2 * kProducerRegisters>();
    } else if constexpr (kMoveRegisters) {
      grow_consumer<kConsumers>();
    }
    if (warp < 2) prefetch_first_step(warp == 0 ? k : v, problem);
    with_result_type<kElement>(problem.half != 0,
                               [&]<Element Type>() { Consumer<Type>(problem, warp).run(); });
  }
}

}  // namespace paged_kernel
