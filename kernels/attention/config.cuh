// The config of this compilation, from the macros that the host defines.
#pragma once

#include "attention/layout.hpp"
#include "sm90/pipeline.cuh"
#include "sm90/wgmma.cuh"

namespace attention_kernel {

using namespace sm90;

constexpr Layout kLayout{BLOCK_M, BLOCK_N, NUM_STAGES, SPLIT_K, HEAD_DIM, QUERY_STAGES};
constexpr Element kElement = Element::ELEMENT;

constexpr int kConsumers = kLayout.consumers();
constexpr int kConsumerWarps = kConsumers * 4;
/// A tile of queries, keys or values lies in this many boxes of 64 features.
constexpr int kBoxes = HEAD_DIM / kBoxK;
constexpr int kQueryBytes = kLayout.query_bytes();
constexpr int kKeyBytes = kLayout.key_bytes();
constexpr int kKeysOffset = kLayout.keys_offset();
constexpr int kValuesOffset = kLayout.values_offset();
constexpr int kTilesOffset = kLayout.tiles_offset();
constexpr int kBarrierOffset = kLayout.barrier_offset();

using Scores = Accumulator<BLOCK_N>;
using Output = Accumulator<HEAD_DIM>;

using QueryRing = Pipeline<QUERY_STAGES, 1>;
using KeyRing = Pipeline<NUM_STAGES, 1>;

struct Rings {
  QueryRing queries{shared_base() + kBarrierOffset};
  KeyRing keys{shared_base() + kBarrierOffset + 2 * QUERY_STAGES * Barrier::kBytes};
  KeyRing values{shared_base() + kBarrierOffset +
                 2 * (QUERY_STAGES + NUM_STAGES) * Barrier::kBytes};

  /// A tile travels with its queries.
  __device__ Tile& tile() const { return shared_at<Tile>(kTilesOffset)[queries.stage()]; }
};

/// The token that a row belongs to, counted from the tile's first.
__device__ inline int token_of_row(const Problem& problem, int row) {
  return row * problem.per_pack >> 16;
}

/// Which part of the keys this block takes.
__device__ inline int split_rank() { return static_cast<int>(blockIdx.x % SPLIT_K); }

}  // namespace attention_kernel
