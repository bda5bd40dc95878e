// The config of this compilation, from the macros that the host defines.
#pragma once

#include "attention/softmax.cuh"
#include "paged_attention/layout.hpp"

namespace paged_kernel {

using namespace sm90;

// The softmax is the dense kernel's.
using attention_kernel::element_of;
using attention_kernel::kConsumers;
using attention_kernel::kConsumerWarps;
using attention_kernel::kElement;
using attention_kernel::Output;
using attention_kernel::QueryRing;
using attention_kernel::RowState;
using attention_kernel::Scores;

constexpr bool kFp8 = kElement == Element::fp8;
constexpr Layout kLayout{BLOCK_M, BLOCK_N, NUM_STAGES, HEAD_DIM, QUERY_STAGES, kFp8};

constexpr int kBoxes = kLayout.boxes();
constexpr int kQueryBytes = kLayout.query_bytes();
constexpr int kKeyBytes = kLayout.key_bytes();
constexpr int kKeysOffset = kLayout.keys_offset();
constexpr int kValuesOffset = kLayout.values_offset();
constexpr int kTilesOffset = kLayout.tiles_offset();
constexpr int kBarrierOffset = kLayout.barrier_offset();
constexpr int kWideStages = kLayout.wide_stages();

/// The stages that TMA fills, those of the keys first. Without FP8 they are the consumers' own.
constexpr int kPageStageBytes = kFp8 ? kLayout.narrow_bytes() : kKeyBytes;
constexpr int kPagesOffset = kFp8 ? kLayout.narrow_offset() : kKeysOffset;
constexpr int kPageBarrierOffset =
    kFp8 ? kLayout.narrow_barrier_offset() : kBarrierOffset + 2 * QUERY_STAGES * Barrier::kBytes;

using KeyRing = Pipeline<kWideStages, 1>;
using PageRing = Pipeline<NUM_STAGES, 1>;

struct Rings {
  QueryRing queries{shared_base() + kBarrierOffset};
  KeyRing keys{shared_base() + kBarrierOffset + 2 * QUERY_STAGES * Barrier::kBytes};
  KeyRing values{shared_base() + kBarrierOffset +
                 2 * (QUERY_STAGES + kWideStages) * Barrier::kBytes};
  PageRing key_pages{shared_base() + kPageBarrierOffset};
  PageRing value_pages{shared_base() + (kPageBarrierOffset + 2 * NUM_STAGES * Barrier::kBytes)};

  /// A tile travels with its queries.
  __device__ Tile& tile() const { return shared_at<Tile>(kTilesOffset)[queries.stage()]; }
};

/// What the numbers of the keys or values are multiplied by.
__device__ inline float cache_scale(const float* scale) {
  return kFp8 && scale != nullptr ? __ldcg(scale) : 1;
}

/// The first feature in a box. Head size 96 has features 32 to 95 and then 0 to 63, so that no box
/// passes the edge, where TMA is slow, and the first 96 columns hold each feature once.
__device__ constexpr int first_feature(int box) {
  return (HEAD_DIM % kBoxK + box * kBoxK) % HEAD_DIM;
}

/// Which of the tile's rows this thread has a part of.
__device__ inline int row_of(int warp, int half) { return warp * 16 + half * 8 + lane_index() / 4; }

}  // namespace paged_kernel
