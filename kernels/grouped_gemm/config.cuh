// The config of this compilation, from the macros that the host defines.
#pragma once

#include "grouped_gemm/layout.hpp"
#include "sm90/wgmma.cuh"

namespace grouped_kernel {

using namespace sm90;

constexpr Layout kLayout{BLOCK_M, BLOCK_N, BLOCK_K, NUM_STAGES, ROW_STEP, CLUSTER_N};
constexpr Element kElement = Element::ELEMENT;

/// Whether the output is silu(gate) * up, each made by one half of an expert's weights.
constexpr bool kGated = GATED != 0;
constexpr int kWeightsPerColumn = kGated ? 2 : 1;
constexpr int kTileColumns = BLOCK_N / kWeightsPerColumn;

constexpr int kConsumers = kLayout.consumers();
constexpr int kConsumerWarps = kConsumers * 4;
constexpr int kSlabs = kLayout.slabs_per_consumer();

/// One consumer's share of a tile, transposed.
using Sums = Accumulator<BLOCK_M>[kSlabs];

}  // namespace grouped_kernel
