// Finds this block's tiles and loads them: one thread the queries and keys, another the values.
#pragma once

#include "attention/config.cuh"
#include "attention/order.hpp"
#include "sm90/copy.cuh"

namespace attention_kernel {

/// One sequence's tokens.
struct Stretch {
  int first;
  int length;

  /// Whatever the arrays hold, it lies within the tensor.
  __device__ static Stretch of(const Axis& axis, int batch) {
    if (axis.begin == nullptr) return {0, axis.tokens};
    const int first = max(min(axis.begin[batch], axis.tokens), 0);
    return {first, min(max(min(axis.end[batch], axis.tokens), first) - first, axis.longest)};
  }
};

struct Job {
  int batch;
  int pack;
  /// The tile's queries; perhaps none, if the sequence is short.
  Stretch queries;
  Stretch keys;
  /// Of the sequence's keys: where the first step starts, and the last that the first query sees.
  int top_key;
  int last_seen;
  int steps;

  __device__ static Job of(const Problem& problem, u32 tile) {
    Job job;
    const u32 pack = tile / problem.pack_tiles;
    job.batch = static_cast<int>(pack / problem.packs);
    job.pack = static_cast<int>(pack) - job.batch * problem.packs;
    const Stretch all = Stretch::of(problem.queries, job.batch);
    const int skipped = static_cast<int>(tile - pack * problem.pack_tiles) * problem.tile_tokens;
    job.queries = {all.first + skipped, min(all.length - skipped, problem.tile_tokens)};
    job.keys = Stretch::of(problem.keys, job.batch);

    const bool causal = problem.causal != 0;
    job.last_seen = job.keys.length - (causal ? all.length - skipped : 1);
    const u32 seen = max(job.last_seen + (causal ? job.queries.length : 1), 0);
    // Each part gets a step even if there are too few keys for that; the mask then hides all.
    const u32 steps = max((seen + BLOCK_N - 1) / BLOCK_N, u32{SPLIT_K});
    const int end_step = static_cast<int>(steps * (split_rank() + 1) / SPLIT_K);
    job.steps = end_step - static_cast<int>(steps * split_rank() / SPLIT_K);
    job.top_key = (end_step - 1) * BLOCK_N;
    return job;
  }
};

template <typename Action>
__device__ inline void for_each_job(const Problem& problem, const Action& action) {
  const TileOrder order{problem.tiles, problem.pack_tiles, static_cast<int>(gridDim.x / SPLIT_K),
                        problem.uneven != 0};
#pragma unroll 1
  for (int turn = 0;; ++turn) {
    const int tile = order.tile(static_cast<int>(blockIdx.x / SPLIT_K), turn);
    if (tile < 0) return;
    const Job job = Job::of(problem, tile);
    if (job.queries.length > 0) action(job);
  }
}

/// TMA fills rows past the edge far more slowly than it loads real ones, so the box at the edge has
/// a shorter map of its own.
__device__ inline void load_keys(const BoxMaps& maps, int offset, KeyRing& ring,
                                 const Problem& problem, const Job& job, int batched) {
  const Axis& axis = problem.keys;
  const int head = static_cast<int>(static_cast<u32>(job.pack) / problem.packs_per_kv_head);
#pragma unroll 1
  for (int step = 0; step < job.steps; ++step, ring.advance()) {
    const int key = job.top_key - step * BLOCK_N;
    if (key >= job.keys.length) {
      ring.acquire(0);
      continue;
    }
    const int token = job.keys.first + key;
    const bool whole = token + BLOCK_N <= axis.tokens;
    const Barrier filled =
        ring.acquire((whole ? axis.whole_tokens : axis.edge_tokens) * HEAD_DIM * 2);
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      load_box(shared_base() + offset + ring.stage() * kKeyBytes + box * kKeyBytes / kBoxes,
               whole ? maps.whole : maps.edge, {box * kBoxK, head, token, job.batch * batched},
               filled);
    }
  }
}

__device__ inline void load_queries(const BoxMaps& maps, Rings& rings, const Problem& problem,
                                    const Job& job) {
  const Axis& axis = problem.queries;
  const int head = job.pack * problem.pack;
  const bool whole = job.queries.first + problem.tile_tokens <= axis.tokens;
  rings.queries.wait_emptied();
  rings.tile() = {job.batch * problem.out_batch_stride + head * problem.out_head_stride +
                      job.queries.first * problem.out_token_stride,
                  job.queries.length * problem.pack, job.steps, job.last_seen - job.top_key,
                  job.keys.length - job.top_key};
  const Barrier filled = rings.queries.announce((whole ? axis.whole_tokens : axis.edge_tokens) *
                                                problem.pack * HEAD_DIM * 2);
#pragma unroll
  for (int box = 0; box < kBoxes; ++box) {
    load_box(shared_base() + rings.queries.stage() * kQueryBytes + box * kQueryBytes / kBoxes,
             whole ? maps.whole : maps.edge,
             {box * kBoxK, head, job.queries.first, job.batch * problem.q_batched}, filled);
  }
  rings.queries.advance();
}

__device__ inline void produce_queries_and_keys(const BoxMaps& q, const BoxMaps& k,
                                                const Problem& problem) {
  Rings rings;
  for_each_job(problem, [&](const Job& job) {
    load_queries(q, rings, problem, job);
    load_keys(k, kKeysOffset, rings.keys, problem, job, problem.k_batched);
  });
  rings.queries.wait_emptied();
  rings.tile() = {};
  rings.queries.announce(0);
}

__device__ inline void produce_values(const BoxMaps& v, const Problem& problem) {
  Rings rings;
  for_each_job(problem, [&](const Job& job) {
    load_keys(v, kValuesOffset, rings.values, problem, job, problem.v_batched);
  });
}

}  // namespace attention_kernel
