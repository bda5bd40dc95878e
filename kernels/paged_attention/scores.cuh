// What happens to scores before the softmax: sinks, the soft cap, the window and the causal mask.
#pragma once

#include "paged_attention/config.cuh"
#include "sm90/math.cuh"

namespace paged_kernel {

/// A sink is a score with no value, so a row starts as if it had seen that alone. Of a tile's parts
/// only the first does.
template <Element Type>
__device__ inline void start_rows(RowState (&rows)[2], const Problem& problem, const Tile& tile,
                                  int warp) {
  constexpr float kLog2OfE = 1.442695041F;
  rows[0] = rows[1] = {};
  if (problem.sinks == nullptr || tile.to.slot % 2 == 0) return;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = row_of(warp, half);
    const int head = tile.to.head + row - problem.token_of(row) * problem.pack;
    const float sink = problem.float_sinks != 0
                           ? static_cast<const float*>(problem.sinks)[head]
                           : widen<Type>(static_cast<const u16*>(problem.sinks)[head]);
    // Each of the row's four threads holds a quarter of the weight.
    rows[half] = {fmaxf(sink * kLog2OfE, rows[half].level), 0.25F};
  }
}

__device__ inline void cap_and_mask(Scores& scores, const Problem& problem, const Tile& tile,
                                    int warp, float key_scale) {
  if (static_cast<u32>(tile.last_seen - (BLOCK_N - 1)) < problem.plain_keys) return;
  if (problem.cap_scale != 0) {
#pragma unroll
    for (float& score : scores.d) score = fast_tanh(score * (problem.cap_scale * key_scale));
  }
  if (tile.last_seen > problem.window - problem.tile_tokens) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int last_seen = tile.last_seen + problem.token_of(row_of(warp, half));
      const int last_hidden = last_seen - problem.window - lane_index() % 4 * 2;
#pragma unroll
      for (int i = 0; i < BLOCK_N / 4; ++i) {
        if (i / 2 * 8 + i % 2 <= last_hidden) scores.d[element_of(half, i)] = minus_infinity();
      }
    }
  }
  if (tile.last_seen < BLOCK_N - 1) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      attention_kernel::mask(scores, half, tile.last_seen + problem.token_of(row_of(warp, half)));
    }
  }
}

}  // namespace paged_kernel
