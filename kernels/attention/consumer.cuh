// One warpgroup's 64 rows of every tile of the block.
#pragma once

#include "attention/epilogue.cuh"
#include "sm90/copy.cuh"

namespace attention_kernel {

/// Each round starts two products together: this step's scores, and the values of the step before,
/// which may be another tile's. The softmax then runs beside the second product, and beside those
/// of the other warpgroups, which take their turns at the tensor cores in a circle.
class Consumer {
 public:
  __device__ Consumer(const Problem& problem, int warp) : problem_(problem), warp_(warp) {}

  __device__ void run() {
    if (!next_tile()) {
      if constexpr (SPLIT_K > 1) {
        cluster_sync();
        cluster_sync();
      }
      return;
    }
    Destination destination{tile_.out_offset, tile_.rows};
    if (warp_ / 4 == kConsumers - 1) pass_turn();
    scores_.define();
    sums_.define();
    rings_.keys.wait_filled();
    start_scores();
    wgmma_wait<0>();
    weigh_scores();
    round_weights();
    clear_values_past_the_end();

    u32 keep_sums = 0;
    while (true) {
      const bool starts_tile = tile_.steps == 0;
      if (starts_tile && (SPLIT_K > 1 || !next_tile())) break;
      rings_.keys.wait_filled();
      wait_for_turn();
      start_scores();
      start_values(keep_sums);
      pass_turn();

      const RowState finished[2] = {rows_[0], rows_[1]};
      if (starts_tile) rows_[0] = rows_[1] = {};
      wgmma_wait<1>();
      weigh_scores();
      // This passes at once, but its branch stops the assembler from moving the wait for the second
      // product ahead of the softmax.
      rings_.values.wait_filled();
      finish_values();
      round_weights();
      if (starts_tile) {
        store_rows(sums_, finished, problem_, destination, warp_);
        destination = {tile_.out_offset, tile_.rows};
        clear_values_past_the_end();
      } else {
        rescale_sums();
      }
      keep_sums = starts_tile ? 0 : 1;
    }

    wait_for_turn();
    start_values(keep_sums);
    if (warp_ / 4 < kConsumers - 1) pass_turn();  // The last would leave a barrier half entered.
    finish_values();
    if constexpr (SPLIT_K > 1) {
      merge_rows(sums_, rows_, problem_, destination, warp_);
    } else {
      store_rows(sums_, rows_, problem_, destination, warp_);
    }
  }

 private:
  using Turn = NamedBarrier<2 * kWarpgroupThreads>;

  __device__ void wait_for_turn() const {
    if constexpr (kConsumers > 1) Turn{kFirstFreeBarrier + warp_ / 4}.sync();
  }

  __device__ void pass_turn() const {
    if constexpr (kConsumers > 1) Turn{kFirstFreeBarrier + (warp_ / 4 + 1) % kConsumers}.arrive();
  }

  __device__ bool next_tile() {
    rings_.queries.wait_filled();
    tile_ = QueryRing::read(rings_.tile());
    return tile_.steps > 0;
  }

  __device__ void start_scores() {
    const auto queries = OperandTile::at(shared_base() + warp_ / 4 * kSlabRows * kBoxRowBytes)
                             .plus_bytes(rings_.queries.stage() * kQueryBytes);
    const auto keys =
        OperandTile::at(shared_base() + kKeysOffset).plus_bytes(rings_.keys.stage() * kKeyBytes);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < HEAD_DIM; k += 16) {
      scores_.multiply<kElement>(
          queries.plus_bytes(k / kBoxK * kQueryBytes / kBoxes + k % kBoxK * 2),
          keys.plus_bytes(k / kBoxK * kKeyBytes / kBoxes + k % kBoxK * 2), k > 0 ? 1 : 0);
    }
    wgmma_commit();
  }

  __device__ void start_values(u32 keep_sums) {
    const auto values =
        OperandTile::transposed_at(shared_base() + kValuesOffset, kKeyBytes / kBoxes)
            .plus_bytes(rings_.values.stage() * kKeyBytes);
    rings_.values.wait_filled();
    wgmma_begin();
#pragma unroll
    for (int key = 0; key < BLOCK_N; key += 16) {
      sums_.multiply_fragments<kElement>(&weights_[key / 4], values.plus_bytes(key * kBoxRowBytes),
                                         key > 0 ? 1 : keep_sums);
    }
    wgmma_commit();
  }

  __device__ void finish_values() {
    wgmma_wait<0>();
    sums_.pin();
    rings_.values.finish_stage();
  }

  /// Once the scores are in. Ends the step.
  __device__ void weigh_scores() {
    scores_.pin();
    rings_.keys.finish_stage();
    if (--tile_.steps == 0) rings_.queries.finish_stage();
    if (tile_.last_seen < BLOCK_N - 1) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = warp_ * 16 + half * 8 + lane_index() / 4;
        mask(scores_, half, tile_.last_seen + token_of_row(problem_, row) * problem_.causal);
      }
    }
    tile_.last_seen += BLOCK_N;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      factors_[half] = weigh(scores_, half, rows_[half], problem_.scale);
    }
    scores_.pin();
  }

  __device__ void round_weights() {
#pragma unroll
    for (int i = 0; i < BLOCK_N / 4; ++i) {
      weights_[i] = pack<kElement>(scores_.d[2 * i], scores_.d[2 * i + 1]);
      asm volatile("" : "+r"(weights_[i])::"memory");  // Done here, not between the products.
    }
  }

  __device__ void rescale_sums() {
    if (__all_sync(kAllLanes, factors_[0] == 1 && factors_[1] == 1) != 0) return;
#pragma unroll
    for (int i = 0; i < HEAD_DIM / 2; ++i) sums_.d[i] *= factors_[i / 2 % 2];
  }

  /// For a tile's first step. Those rows hold anything, and a weight of 0 does not undo a NaN.
  /// The first warpgroup writes the zeros; the others' turns at the product come after its own.
  __device__ void clear_values_past_the_end() const {
    if (tile_.keys >= BLOCK_N || warp_ >= 4) return;
    rings_.values.wait_filled();
    auto* const units = shared_at<uint4>(kValuesOffset + rings_.values.stage() * kKeyBytes);
#pragma unroll 1
    for (int unit = max(tile_.keys, 0) * 8 + static_cast<int>(threadIdx.x); unit < BLOCK_N * 8;
         unit += kWarpgroupThreads) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) units[box * BLOCK_N * 8 + unit] = {};
    }
    fence_for_copy_engine();
    warpgroup_sync(0);  // All zeros are written before the product reads them.
  }

  const Problem& problem_;
  int warp_;
  Rings rings_;
  Tile tile_;
  RowState rows_[2];
  float factors_[2];
  Scores scores_;
  u32 weights_[BLOCK_N / 4];
  Output sums_;
};

}  // namespace attention_kernel
