// One warpgroup's 64 rows of every job of the block.
#pragma once

#include "paged_attention/epilogue.cuh"
#include "paged_attention/scores.cuh"
#include "sm90/wgmma_fragments.cuh"

namespace paged_kernel {

/// As in the dense kernel, each round starts this step's scores and the values of the step before,
/// and the warpgroups take their turns at the tensor cores in a circle. Here a decode fills few
/// rows of the tiles that the prompts of its batch need, so a warpgroup with no rows sits out.
template <Element Type>
class Consumer {
 public:
  __device__ Consumer(const Problem& problem, int warp) : problem_(problem), warp_(warp) {}

  __device__ void run() {
    if (!next_tile()) return;
    key_scale_ = cache_scale(problem_.k_scale);
    if (warp_ / 4 == kConsumers - 1) pass_turn();
    while (tile_.steps > 0) {
      if (has_rows()) {
        work();
      } else {
        sit_out();
      }
    }
    if (warp_ < 4) wait_for_turn();  // No barrier is left half entered.
  }

 private:
  using Turn = NamedBarrier<2 * kWarpgroupThreads>;

  /// From the tile at hand to the last one in a row that has rows for this warpgroup. Each step
  /// takes one turn, for its values.
  __device__ void work() {
    Destination destination = tile_.to;
    start_rows<Type>(rows_, problem_, tile_, warp_);
    scores_.define();
    sums_.define();
    rings_.keys.wait_filled();
    start_scores();
    wgmma_wait<0>();
    weigh_scores();
    round_weights();
    clear_unused_values(true);

    u32 keep_sums = 0;
    while (true) {
      const bool starts_tile = tile_.steps == 0;
      if (starts_tile && (!next_tile() || !has_rows())) break;
      rings_.keys.wait_filled();
      wait_for_turn();
      start_scores();
      start_values(keep_sums);
      pass_turn();

      const RowState finished[2] = {rows_[0], rows_[1]};
      if (starts_tile) start_rows<Type>(rows_, problem_, tile_, warp_);
      wgmma_wait<1>();
      weigh_scores();
      // This passes at once, but its branch stops the assembler from moving the wait for the second
      // product ahead of the softmax.
      rings_.values.wait_filled();
      finish_values();
      round_weights();
      if (starts_tile) {
        store_rows<Type>(sums_, finished, problem_, destination, warp_);
        destination = tile_.to;
      } else {
        rescale_sums();
      }
      if (starts_tile || tile_.steps == 0) clear_unused_values(starts_tile);
      keep_sums = starts_tile ? 0 : 1;
    }

    wait_for_turn();
    start_values(keep_sums);
    pass_turn();
    finish_values();
    store_rows<Type>(sums_, rows_, problem_, destination, warp_);
  }

  __device__ bool has_rows() const {
    return kConsumers == 1 || warp_ / 4 * kSlabRows < tile_.to.rows;
  }

  /// Passes on the stages and turns of one tile. A stage is released only once filled, or the
  /// release would count towards its use before.
  __device__ void sit_out() {
    rings_.queries.finish_stage();
#pragma unroll 1
    for (int step = 0; step < tile_.steps; ++step) {
      rings_.keys.wait_filled();
      rings_.keys.finish_stage();
      rings_.values.wait_filled();
      rings_.values.finish_stage();
      wait_for_turn();
      pass_turn();
    }
    next_tile();
  }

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
      scores_.multiply<Type>(queries.plus_bytes(k / kBoxK * kQueryBytes / kBoxes + k % kBoxK * 2),
                             keys.plus_bytes(k / kBoxK * kKeyBytes / kBoxes + k % kBoxK * 2),
                             k > 0 ? 1 : 0);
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
      multiply_fragments<Type>(sums_, &weights_[key / 4], values.plus_bytes(key * kBoxRowBytes),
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
    cap_and_mask(scores_, problem_, tile_, warp_, key_scale_);
    const float scale = problem_.scale * (problem_.cap_scale != 0 ? 1 : key_scale_);
    tile_.last_seen += BLOCK_N;
    // Decodes have time to rescale. Their weights then round as FlashAttention's do.
    constexpr float kSlack = kConsumers == 1 ? 0 : attention_kernel::kSlack;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      factors_[half] = weigh(scores_, half, rows_[half], scale, kSlack);
    }
    scores_.pin();
  }

  __device__ void round_weights() {
#pragma unroll
    for (int i = 0; i < BLOCK_N / 4; ++i) {
      weights_[i] = pack<Type>(scores_.d[2 * i], scores_.d[2 * i + 1]);
      asm volatile("" : "+r"(weights_[i])::"memory");  // Done here, not between the products.
    }
  }

  __device__ void rescale_sums() {
    if (__all_sync(kAllLanes, factors_[0] == 1 && factors_[1] == 1) != 0) return;
#pragma unroll
    for (int i = 0; i < HEAD_DIM / 2; ++i) sums_.d[i] *= factors_[i / 2 % 2];
  }

  /// Values that no query sees hold anything, and a weight of 0 does not undo a NaN. They lie at
  /// the end of a tile's first step and at the start of its last. The first warpgroup writes the
  /// zeros; the others' turns at the product come after its own. Widening FP8 has written them.
  __device__ void clear_unused_values(bool first_step) const {
    const int begin = tile_.steps == 0 ? max(tile_.stale_keys, 0) : 0;
    const int end = first_step ? min(tile_.keys, BLOCK_N) : BLOCK_N;
    if (kFp8 || end - begin == BLOCK_N || warp_ >= 4) return;
    rings_.values.wait_filled();
    auto* const units = shared_at<uint4>(kValuesOffset + rings_.values.stage() * kKeyBytes);
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < (BLOCK_N - end + begin) * 8;
         i += kWarpgroupThreads) {
      const int unit = i < begin * 8 ? i : i + (end - begin) * 8;
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) units[box * BLOCK_N * 8 + unit] = {};
    }
    fence_for_copy_engine();
    warpgroup_sync(0);  // All zeros are written before the product reads them.
  }

  const Problem& problem_;
  int warp_;
  float key_scale_;
  Rings rings_;
  Tile tile_;
  RowState rows_[2];
  float factors_[2];
  Scores scores_;
  u32 weights_[BLOCK_N / 4];
  Output sums_;
};

}  // namespace paged_kernel
