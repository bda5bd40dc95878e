// Loads what the block's jobs need: one warp the queries, one the keys and one the values.
#pragma once

#include "paged_attention/config.cuh"
#include "sm90/cache_policy.cuh"

namespace paged_kernel {

/// One box of an FP8 cache has all features.
constexpr int kPageBoxes = kFp8 ? 1 : kBoxes;
constexpr int kPageRowBytes = kFp8 ? HEAD_DIM : kBoxRowBytes;

__device__ constexpr int first_in_page(int box) { return kFp8 ? 0 : first_feature(box); }

template <typename Action>
__device__ inline void for_each_job(const Problem& problem, const Action& action) {
#pragma unroll 1
  for (int index = static_cast<int>(blockIdx.x); index >= 0;) {
    const Job job = problem.jobs[index];
    if (job.steps == 0) return;

    action(job);
    index = job.next;
  }
}

/// For one thread. `maps.edge` has boxes of one token, so that a decode loads no more than it
/// needs.
__device__ inline void produce_queries(const BoxMaps& maps, const Problem& problem) {
  Rings rings;
  for_each_job(problem, [&](const Job& job) {
    const int top_key = job.top_step * BLOCK_N;
    const bool single = job.tokens == 1;
    const TensorMap& map = single ? maps.edge : maps.whole;
    if constexpr (QUERY_STAGES == 1) {
      // The consumers will wait for this load, so it should not have to go to memory.
#pragma unroll
      for (int box = 0; box < kBoxes; ++box)
        prefetch_box(map, {first_feature(box), job.head, job.first_token});
    }
    rings.queries.wait_emptied();
    rings.tile() = {.to = {job.tokens * problem.pack, job.first_token, job.head, job.slot},
                    .steps = job.steps,
                    .last_seen = job.last_seen - top_key,
                    .keys = job.keys - top_key,
                    .stale_keys = job.first_key - (top_key - (job.steps - 1) * BLOCK_N)};
    const Barrier filled = rings.queries.announce((single ? 1 : problem.query_box_tokens) *
                                                  problem.pack * kBoxes * kBoxRowBytes);
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      load_box(shared_base() + rings.queries.stage() * kQueryBytes + box * BLOCK_M * kBoxRowBytes,
               map, {first_feature(box), job.head, job.first_token}, filled);
    }
    rings.queries.advance();
  });
  rings.queries.wait_emptied();
  rings.tile() = {};
  rings.queries.announce(0);
}

/// For a whole warp, and for keys or values. Each lane looks up the page of one box, which serves
/// several steps at once. TMA gives zeros for a page that the cache does not have.
__device__ inline void produce_pages(const TensorMap& map, int offset, PageRing ring,
                                     const Problem& problem) {
  const int boxes = problem.step_boxes;
  const int lane_step = lane_index() / boxes;
  const int lane_key =
      (lane_index() - lane_step * boxes) * problem.box_tokens - lane_step * BLOCK_N;
  const int steps_at_once = kWarpThreads / boxes;
  const int box_bytes = problem.box_tokens * kPageRowBytes;
  for_each_job(problem, [&](const Job& job) {
    const int head = static_cast<int>(static_cast<u32>(job.head) / problem.group);
    const int* const pages = problem.block_table + job.sequence * problem.block_table_stride;
    const bool read_once = job.shares_keys == 0 && problem.evict != 0;
#pragma unroll 1
    for (int done = 0; done < job.steps; done += steps_at_once) {
      const int steps = min(job.steps - done, steps_at_once);
      const int key = (job.top_step - done) * BLOCK_N + lane_key;
      const bool wanted =
          lane_step < steps && key < job.keys && key + problem.box_tokens > job.first_key;
      const int index = static_cast<int>(static_cast<u32>(key) / problem.page_tokens);
      const int token = key - index * problem.page_tokens;
      const int page = wanted && index < problem.block_table_columns ? pages[index] : -1;
      const u32 wanted_lanes = __ballot_sync(kAllLanes, wanted);
#pragma unroll 1
      for (int first_lane = 0; first_lane < steps * boxes; first_lane += boxes, ring.advance()) {
        // The wanted boxes of a step are neighbours.
        const u32 step_lanes = wanted_lanes >> first_lane & kAllLanes >> (kWarpThreads - boxes);
        const int first = __ffs(static_cast<int>(step_lanes)) - 1;
        const int count = __popc(step_lanes);
        ring.wait_emptied();
        // No lane still waits when the stage is next released, so none can miss a phase.
        __syncwarp();
        Barrier filled{};
        if (elect_one()) filled = ring.announce(count * box_bytes * kPageBoxes);
#pragma unroll 1
        for (int i = first; i < first + count; ++i) {
          const int box_page = __shfl_sync(kAllLanes, page, first_lane + i);
          const int box_token = __shfl_sync(kAllLanes, token, first_lane + i);
          if (elect_one()) {
#pragma unroll
            for (int box = 0; box < kPageBoxes; ++box) {
              load_box(shared_base() + offset + ring.stage() * kPageStageBytes +
                           box * BLOCK_N * kBoxRowBytes + i * box_bytes,
                       map, {first_in_page(box), head, box_token, box_page}, filled, read_once);
            }
          }
        }
      }
    }
  });
}

/// For a whole warp that has nothing to do yet: asks L2 for the keys or values of the block's first
/// step, if no other tile reads them. It does not wait for the kernel before, so what it reads may
/// be stale or anything at all. That only wastes the request.
__device__ inline void prefetch_first_step(const TensorMap& map, const Problem& problem) {
  // Past L1, where a stale word would stay for the loads that count.
  const auto peek = [](const int& word) { return static_cast<u32>(__ldcg(&word)); };
  const Job& job = problem.jobs[blockIdx.x];
  const u32 sequence = peek(job.sequence);
  const u32 key = peek(job.top_step) * BLOCK_N + lane_index() * problem.box_tokens;
  const u32 keys = peek(job.keys);
  const u32 shares_keys = peek(job.shares_keys);
  const int head = static_cast<int>(peek(job.head) / problem.group);
  const u32 index = key / problem.page_tokens;
  if (shares_keys == 0 && lane_index() < problem.step_boxes && key < keys &&
      sequence < problem.sequences && index < problem.block_table_columns) {
    const int page = __ldcg(problem.block_table + sequence * problem.block_table_stride + index);
    const int token = static_cast<int>(key - index * problem.page_tokens);
#pragma unroll
    for (int box = 0; box < kPageBoxes; ++box)
      prefetch_box(map, {first_in_page(box), head, token, page});
  }
  __syncwarp();
}

}  // namespace paged_kernel
