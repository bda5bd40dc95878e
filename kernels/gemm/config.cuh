// The config of this compilation, from the macros that the host defines.
#pragma once

#include "gemm/layout.hpp"
#include "sm90/wgmma.cuh"

namespace gemm_kernel {

using namespace sm90;

constexpr Element kElement = Element::ELEMENT;
constexpr bool kFp8 = kElement == Element::fp8;
constexpr Layout kLayout{BLOCK_M,   BLOCK_N,   BLOCK_K,   NUM_STAGES,    SWAP_AB, SPLIT_K,
                         CLUSTER_M, CLUSTER_N, PING_PONG, STORE_BUFFERS, kFp8};

constexpr bool kSwap = SWAP_AB != 0;
constexpr bool kPingPong = PING_PONG != 0;
constexpr int kRows = kLayout.rows();
constexpr int kColumns = kLayout.columns();
constexpr int kConsumers = kLayout.consumers();
constexpr int kConsumerWarps = kConsumers * 4;
constexpr int kSlabs = kLayout.slabs_per_consumer();

/// One consumer's share of a tile.
using Sums = Accumulator<kColumns>[kSlabs];

/// The first element of a tile in C.
struct Origin {
  int m;
  int n;
};

}  // namespace gemm_kernel
