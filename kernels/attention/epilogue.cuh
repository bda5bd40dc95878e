// From a tile's sums to the output, alone or with the other blocks of a split.
#pragma once

#include "attention/softmax.cuh"
#include "sm90/copy.cuh"

namespace attention_kernel {

/// What is kept of a tile for storing it.
struct Destination {
  long long offset;
  int rows;

  __device__ u16* row(const Problem& problem, int index) const {
    const int token = token_of_row(problem, index);
    return static_cast<u16*>(problem.out) + offset + token * problem.out_token_stride +
           (index - token * problem.pack) * problem.out_head_stride;
  }
};

__device__ inline float inverse_or_zero(float weight) {
  return weight == 0 ? 0 : __fdividef(1, weight);
}

/// Each warp passes its 16 rows through shared memory, so that each store covers whole lines.
__device__ inline void store_rows(const Output& sums, const RowState (&rows)[2],
                                  const Problem& problem, Destination destination, int warp) {
  constexpr int kStagingOffset = kLayout.staging_offset();
  const int buffer = kStagingOffset + warp * 16 * kStagedRowBytes;
  const int lane = lane_index();
  const float upper = inverse_or_zero(rows[0].total_weight());
  const float lower = inverse_or_zero(rows[1].total_weight());
  u16* to[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    to[i] = destination.row(problem, warp * 16 + i * 4 + lane / 8) + lane % 8 * 8;
  }
#pragma unroll
  for (int box = 0; box < kBoxes; ++box) {
    __syncwarp();  // The buffer is read before it is overwritten.
#pragma unroll
    for (int column = 0; column < kBoxK; column += 16) {
      const float* d = &sums.d[(box * kBoxK + column) / 2];
      store_fragments<false>(
          shared_base() + buffer + lane % 16 * kStagedRowBytes + column * 2 + lane / 16 * 16,
          {pack<kElement>(d[0] * upper, d[1] * upper), pack<kElement>(d[2] * lower, d[3] * lower),
           pack<kElement>(d[4] * upper, d[5] * upper), pack<kElement>(d[6] * lower, d[7] * lower)});
    }
    __syncwarp();  // It is written before it is read.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = i * 4 + lane / 8;
      const uint4 unit = *shared_at<uint4>(buffer + row * kStagedRowBytes + lane % 8 * 16);
      store_if(warp * 16 + row < destination.rows, to[i] + box * kBoxK, unit);
    }
  }
}

__device__ inline float4 load_from_block(int rank, int offset) {
  float4 value;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
               : "r"(in_block(shared_base() + offset, rank))
               : "memory");
  return value;
}

/// Split-KV without a workspace. Each block leaves its partial rows in its shared memory, and then
/// merges a share of the rows in rank order, so the result has the same bits on every run.
/// The producers must call `cluster_sync` twice.
__device__ inline void merge_rows(const Output& sums, const RowState (&rows)[2],
                                  const Problem& problem, Destination destination, int warp) {
  constexpr int kRowBytes = kLayout.partial_row_bytes();
  constexpr int kStateOffset = HEAD_DIM * 4;
  constexpr int kThreads = kConsumers * kWarpgroupThreads;
  constexpr int kRowThreads = HEAD_DIM / 4;

  // No consumer still reads the operands that the rows overwrite.
  NamedBarrier<kThreads>{kFirstFreeBarrier + kConsumers}.sync();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = warp * 16 + half * 8 + lane_index() / 4;
    const float weight = rows[half].total_weight();
    if (row >= destination.rows) continue;
    auto* const pairs = shared_at<float2>(row * kRowBytes) + lane_index() % 4;
#pragma unroll
    for (int j = 0; j < HEAD_DIM / 8; ++j) {
      pairs[j * 4] = {sums.d[j * 4 + half * 2], sums.d[j * 4 + half * 2 + 1]};
    }
    pairs[HEAD_DIM / 2] = {rows[half].level, weight};
  }
  cluster_sync();  // All blocks' rows are written before any is read.

  const int thread = static_cast<int>(threadIdx.x);
#pragma unroll 1
  for (int row = thread / kRowThreads * SPLIT_K + split_rank(); row < destination.rows;
       row += kThreads / kRowThreads * SPLIT_K) {
    float4 states[SPLIT_K];
    float4 parts[SPLIT_K];
    float level = RowState().level;
#pragma unroll
    for (int rank = 0; rank < SPLIT_K; ++rank) {
      states[rank] = load_from_block(rank, row * kRowBytes + kStateOffset);
      parts[rank] = load_from_block(rank, row * kRowBytes + thread % kRowThreads * 16);
      level = fmaxf(level, states[rank].x);
    }
    float weight = 0;
    float4 sum{};
#pragma unroll
    for (int rank = 0; rank < SPLIT_K; ++rank) {
      const float factor = power_of_2(states[rank].x - level);
      const float4& part = parts[rank];
      weight += factor * states[rank].y;
      sum = {sum.x + factor * part.x, sum.y + factor * part.y, sum.z + factor * part.z,
             sum.w + factor * part.w};
    }
    const float inverse = inverse_or_zero(weight);
    reinterpret_cast<uint2*>(destination.row(problem, row))[thread % kRowThreads] = {
        pack<kElement>(sum.x * inverse, sum.y * inverse),
        pack<kElement>(sum.z * inverse, sum.w * inverse)};
  }
  cluster_sync();  // No block ends while another reads its rows.
}

}  // namespace attention_kernel
