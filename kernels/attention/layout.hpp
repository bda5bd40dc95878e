// What attention's host and device code must agree on. Plain C++: both compile it.
#pragma once

#include "sm90/sizes.hpp"

namespace attention_kernel {

/// One tile of queries and its stretch of keys, as the producer tells it to the consumers. Keys are
/// walked from the last to the first, and counted here from the start of the step at hand.
struct Tile {
  /// In elements, of the tile's first row.
  long long out_offset;
  int rows;
  /// None mean that all is done.
  int steps;
  /// The last key that the tile's first token sees.
  int last_seen;
  /// The keys that the sequence has.
  int keys;
};

/// The compile-time shape of one kernel.
struct Layout {
  int block_m;
  int block_n;
  int stages;
  int split_k;
  int head_dim;
  /// With 2, a tile's first product follows the last one's without a gap.
  int query_stages;

  constexpr int consumers() const { return block_m / sm90::kSlabRows; }
  /// For the output, the scores and the weights of the step before.
  constexpr int matrix_registers() const { return head_dim / 2 + block_n / 2 + block_n / 4; }
  /// Registers move only between whole warpgroups; otherwise two warps are enough to produce.
  constexpr bool moves_registers() const { return consumers() > 1; }
  constexpr int threads() const { return consumers() * 128 + (moves_registers() ? 128 : 64); }

  constexpr int query_bytes() const { return block_m * head_dim * 2; }
  constexpr int key_bytes() const { return block_n * head_dim * 2; }
  /// A row of a split's partial result: the sums, their scale and their weight, and padding.
  constexpr int partial_row_bytes() const { return (head_dim + 8) * 4; }

  constexpr int keys_offset() const { return query_stages * query_bytes(); }
  constexpr int values_offset() const { return keys_offset() + stages * key_bytes(); }
  constexpr int staging_offset() const { return values_offset() + stages * key_bytes(); }
  constexpr int tiles_offset() const {
    if (split_k == 1) return staging_offset() + block_m * sm90::kStagedRowBytes;
    // Partial results take the place of the operands.
    const int partial_bytes = block_m * partial_row_bytes();
    return partial_bytes > staging_offset() ? partial_bytes : staging_offset();
  }
  constexpr int barrier_offset() const { return tiles_offset() + query_stages * int{sizeof(Tile)}; }
  constexpr int shared_bytes() const { return barrier_offset() + (query_stages + 2 * stages) * 16; }
};

/// How the sequences of the queries, or of the keys and values, lie on the token axis.
struct Axis {
  /// Null if each sequence has the whole axis.
  const int* begin;
  const int* end;
  int tokens;
  /// No sequence is longer.
  int longest;
  /// In a box of the whole and of the edge map.
  int whole_tokens;
  int edge_tokens;
};

/// The run-time arguments of one launch. A tile's rows are `pack` heads that share their keys, for
/// each of `tile_tokens` tokens.
struct Problem {
  void* out;
  long long out_batch_stride;
  long long out_head_stride;
  long long out_token_stride;
  Axis queries;
  Axis keys;
  /// 0 if the tensor is the same for the whole batch, else 1.
  int q_batched;
  int k_batched;
  int v_batched;
  int pack;
  /// 65536 / pack, rounded up.
  int per_pack;
  /// In a sequence, and for each head of keys.
  int packs;
  int packs_per_kv_head;
  int tile_tokens;
  /// Of one pack, and in all.
  int pack_tiles;
  int tiles;
  int causal;
  /// Whether later tiles of a pack take much longer than earlier ones.
  int uneven;
  /// For powers of 2.
  float scale;
};

}  // namespace attention_kernel
