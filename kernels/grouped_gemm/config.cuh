// The config of this compilation, from the macros that the host defines.
#pragma once

#include "grouped_gemm/layout.hpp"
#include "sm90/wgmma.cuh"

namespace grouped_kernel {

using namespace sm90;

constexpr Element kElement = Element::ELEMENT;
constexpr bool kFp8 = kElement == Element::fp8;
constexpr Layout kLayout{BLOCK_M,  BLOCK_N,   BLOCK_K,   NUM_STAGES,
                         ROW_STEP, CLUSTER_N, PING_PONG, kFp8};

/// Whether the output is silu(gate) * up, each made by one half of an expert's weights.
constexpr bool kGated = GATED != 0;
constexpr int kWeightsPerColumn = kGated ? 2 : 1;

constexpr bool kPingPong = PING_PONG != 0;
constexpr int kConsumers = kLayout.consumers();
constexpr int kConsumerWarps = kConsumers * 4;
constexpr int kProducerWarps = kLayout.producer_warps();
constexpr int kSlabs = kLayout.slabs_per_consumer();

/// One consumer's share of a tile, transposed.
using Sums = Accumulator<BLOCK_M>[kSlabs];

/// The first of a tile's slabs that a consumer warp works on.
__device__ inline int first_slab(int warp) { return kPingPong ? 0 : warp / 4 * kSlabs; }

/// The row of an expert's weights behind a column of the output: if gated, the gate's, or up's.
__device__ inline int weight_row(const Problem& problem, int column, int up) {
  return !kGated ? column : problem.interleaved != 0 ? 2 * column + up : column + up * problem.n;
}

__device__ inline bool settled(const Problem& problem) { return !kGated && problem.settled != 0; }

__device__ inline bool weighs(const Problem& problem) {
  return !kGated && problem.row_weights != nullptr;
}

__device__ inline bool gathers(const Problem& problem) {
  return kGated && !kFp8 && problem.tokens != nullptr;
}

/// If gated, it takes its rows from their tokens.
__device__ inline bool quantizes(const Problem& problem) {
  constexpr bool kCan = kLayout.quantizes();
  return kCan && problem.scales.wide != nullptr;
}

}  // namespace grouped_kernel
