// The order in which the blocks of a persistent grid take tiles. Plain C++, so that it can be
// tested without a GPU.
#pragma once

namespace attention_kernel {

/// Tiles are numbered pack by pack, and under a causal mask they grow longer within each pack.
/// Dealing them needs no shared counter, and so no workspace:
///
/// - In most rounds a block takes tile p and then tile `tiles - 1 - p`, which together always take
///   the same time. Neighbouring blocks work on the same keys, which L2 then serves.
/// - The last two to four rounds are dealt back and forth, if `uneven` then the longest first.
struct TileOrder {
  int tiles;
  int pack_tiles;
  int blocks;
  bool uneven;

  /// -1 once the block has had all its tiles.
  constexpr int tile(int block, int turn) const {
    if (tiles <= blocks) return turn == 0 ? tiles - 1 - block : -1;
    const int double_rounds = tiles < 4 * blocks ? 0 : tiles / (2 * blocks) - 1;
    if (turn < 2 * double_rounds) {
      const int paired = turn / 2 * blocks + block;
      return turn % 2 == 0 ? tiles - 1 - paired : paired;
    }
    const int first = double_rounds * blocks;
    const int end = tiles - first;
    const int round = turn - 2 * double_rounds;
    const int place =
        end - first - 1 - round * blocks - (round % 2 == 0 ? block : blocks - 1 - block);
    if (place < 0) return -1;
    return uneven ? by_length(first, end, place) : first + place;
  }

 private:
  /// The tile at `place` when those from `first` to `end` are sorted, the shortest first.
  constexpr int by_length(int first, int end, int place) const {
    const int first_pack = first / pack_tiles;
    const int packs = end / pack_tiles - first_pack;
    const int head = first - first_pack * pack_tiles;
    const int tail = end - (first_pack + packs) * pack_tiles;
    int index = 0;
    int shorter = 0;
    for (int limit = pack_tiles; limit - index > 1;) {
      const int middle = (index + limit) / 2;
      const int count =
          packs * middle + (tail < middle ? tail : middle) - (head < middle ? head : middle);
      if (count <= place) {
        index = middle;
        shorter = count;
      } else {
        limit = middle;
      }
    }
    return (first_pack + (index < head ? 1 : 0) + place - shorter) * pack_tiles + index;
  }
};

}  // namespace attention_kernel
