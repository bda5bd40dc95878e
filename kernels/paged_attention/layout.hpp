// What paged attention's host and device code must agree on. Plain C++: both compile it.
#pragma once

#include "sm90/sizes.hpp"

namespace paged_kernel {

constexpr int kMostSequences = 8192;
/// In one sequence. The costs of its steps then add up within 31 bits.
constexpr int kMostKeys = 1 << 24;
constexpr int kMostBlocks = 256;
constexpr int kScheduleThreads = 512;
constexpr int kMergeThreads = 256;

/// An entry of the schedule: a tile, or some of its steps. A tile is some queries of one sequence
/// in some heads that share their keys, and a step is `block_n` keys.
struct alignas(16) Job {
  /// None mean that there is nothing to do.
  int steps;
  /// Steps are walked from this one down.
  int top_step;
  int sequence;
  int head;
  /// On the token axis of q.
  int first_token;
  int tokens;
  /// The last key that the first token sees.
  int last_seen;
  /// Some query of the sequence sees each key from `first_key` to before `keys`. The others may
  /// hold anything, or have no page.
  int first_key;
  int keys;
  /// Whether other tiles read the same keys.
  int shares_keys;
  /// Where a part of a tile leaves its result; kWhole for a whole tile.
  int slot;
  /// The block's next job, or -1.
  int next;
  /// For a part: the tile has `parts` of them, in consecutive blocks from this one.
  int first_block;
  int parts;
};

/// A block has at most two parts. Its odd slot is for one that starts a tile, its even slot for one
/// that goes on with the tile of the block before. So each tile has one job with an odd `slot`.
constexpr int kWhole = -1;
constexpr int slot_of(int first_block, int part) {
  return part == 0 ? 2 * first_block + 1 : 2 * (first_block + part);
}

/// The schedule is an array of jobs: each block's first, then one for each slot, then the tiles.
constexpr int job_of_slot(int blocks, int slot) { return blocks + slot; }
constexpr int job_of_tile(int blocks, int tile) { return 3 * blocks + tile; }

/// Where the result of a job goes.
struct Destination {
  int rows;
  int first_token;
  int head;
  int slot;
};

/// A job as the producer tells it to the consumers. Keys are counted from the start of the step at
/// hand.
struct Tile {
  Destination to;
  /// None mean that all is done.
  int steps;
  int last_seen;
  int keys;
  /// How many keys at the start of the last step lie before `first_key`.
  int stale_keys;
};

/// The compile-time shape of one kernel.
struct Layout {
  int block_m;
  int block_n;
  int stages;
  int head_dim;
  /// With 2, a tile's first product follows the last one's without a gap.
  int query_stages;
  /// Whether the cache is e4m3. The `stages` then hold its pages, and one more warpgroup widens
  /// them into the two stages that the consumers read.
  bool fp8;

  constexpr int wide_stages() const { return fp8 ? 2 : stages; }
  constexpr int narrow_stages() const { return fp8 ? stages : 0; }
  constexpr int consumers() const { return block_m / sm90::kSlabRows; }
  /// For the output, the scores and the weights of the step before.
  constexpr int matrix_registers() const { return head_dim / 2 + block_n / 2 + block_n / 4; }
  /// Registers move only between whole warpgroups; otherwise three warps are enough to produce.
  constexpr bool moves_registers() const { return consumers() > 1 || fp8; }
  constexpr int threads() const {
    return consumers() * 128 + (fp8 ? 256 : moves_registers() ? 128 : 96);
  }

  /// A tile of queries, keys or values lies in this many boxes of 64 features.
  constexpr int boxes() const { return (head_dim + sm90::kBoxK - 1) / sm90::kBoxK; }
  constexpr int query_bytes() const { return block_m * boxes() * sm90::kBoxRowBytes; }
  constexpr int key_bytes() const { return block_n * boxes() * sm90::kBoxRowBytes; }
  constexpr int narrow_bytes() const { return block_n * head_dim; }

  constexpr int keys_offset() const { return query_stages * query_bytes(); }
  constexpr int values_offset() const { return keys_offset() + wide_stages() * key_bytes(); }
  constexpr int narrow_offset() const { return values_offset() + wide_stages() * key_bytes(); }
  constexpr int tiles_offset() const {
    return narrow_offset() + 2 * narrow_stages() * narrow_bytes();
  }
  constexpr int barrier_offset() const { return tiles_offset() + query_stages * int{sizeof(Tile)}; }
  constexpr int narrow_barrier_offset() const {
    return barrier_offset() + (query_stages + 2 * wide_stages()) * 16;
  }
  constexpr int shared_bytes() const { return narrow_barrier_offset() + 2 * narrow_stages() * 16; }
};

/// Where results go. A tile's rows are `pack` heads for each of its tokens.
struct Results {
  void* out;
  long long out_token_stride;
  long long out_head_stride;
  /// By slot and row: a part's result as if it were the whole, and log2 of its weight.
  float* part_rows;
  float* part_weights;
  int pack;
  /// 65536 / pack, rounded up.
  int per_pack;

  /// The token that a row belongs to, counted from the tile's first.
  constexpr int token_of(int row) const { return row * per_pack >> 16; }

  /// In elements from `out`.
  constexpr long long offset_of(int first_token, int head, int row) const {
    const int token = token_of(row);
    return (first_token + token) * out_token_stride + (head + row - token * pack) * out_head_stride;
  }
};

/// The run-time arguments of the main kernel.
struct Problem : Results {
  const Job* jobs;
  const int* block_table;
  long long block_table_stride;
  int block_table_columns;
  int sequences;

  /// For each head, or null.
  const void* sinks;
  int float_sinks;
  /// Heads for each head of keys.
  int group;
  int tile_tokens;
  /// In a box of queries, unless the tile has one token.
  int query_box_tokens;
  int page_tokens;
  /// In a box of keys, which lies within a page, and the boxes in a step.
  int box_tokens;
  int step_boxes;
  int window;
  /// A step needs no cap and no mask if the first token sees all of it, with fewer keys than this
  /// to spare.
  unsigned plain_keys;
  /// Unless this is 0, a score becomes tanh(score * cap_scale).
  float cap_scale;
  /// For powers of 2.
  float scale;
  /// Whether L2 may drop first the keys that only one tile reads.
  int evict;

  // Only a kernel for an FP8 cache reads the rest.
  /// Whether the queries and the results are fp16, and not bf16.
  int half;
  /// Null stands for 1.
  const float* k_scale;
  const float* v_scale;
};

}  // namespace paged_kernel
