#include <set>

#include "ops/gemm/variant.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

class Space {
 public:
  explicit Space(const Target& target)
      : device_(target.device), fp8_(target.type == DataType::fp8) {}

  /// With the most stages that let `resident` blocks share an SM. In FP8, a step of K keeps its
  /// bytes, and so takes twice the elements.
  void add(GemmVariant tile, int resident = 1) {
    tile.fp8 = fp8_;
    if (fp8_) tile.block_k *= 2;
    // A thread would hold a scale for every 8 columns.
    if (fp8_ && tile.swap_ab == 0 && tile.block_n > 64 && tile.block_n % 16 != 0) return;
    auto variant = tile.with_most_stages(device_, resident);
    if (!variant) return;
    variants_.insert(*variant);
    // An FP8 tile is soon multiplied, so room to stage all its results can be worth a stage.
    if (!fp8_ || tile.block_m * tile.block_n <= 128 * 160 || variant->num_stages <= 3) return;
    --variant->num_stages;
    variants_.insert(*variant);
  }

  [[nodiscard]] std::vector<Config> configs() const { return configs_of(variants_); }

 private:
  const Device& device_;
  bool fp8_;
  std::set<GemmVariant> variants_;
};

/// A few rows against weights that stream from memory: enough blocks must be loading at once.
/// Split-K and narrow tiles both multiply them, and longer steps of K cut the cost of each load.
/// With blocks that take half an SM, up to twice as many run in one wave.
void add_memory_bound(Space& space) {
  for (const int rows : {8, 16, 32, 48, 64}) {
    for (const int split : {1, 2, 3, 4}) {
      GemmVariant narrow{
          .block_m = rows, .block_n = 64, .block_k = 128, .swap_ab = 1, .split_k = split};
      space.add(narrow);
      if (rows > 32) narrow.block_k = 64;
      space.add(narrow, 2);
      if (split != 3 && rows > 8)
        space.add({.block_m = rows, .block_n = 128, .swap_ab = 1, .split_k = split});
    }
    space.add({.block_m = rows, .block_n = 128, .swap_ab = 1}, 2);
    if (rows <= 32) {
      space.add({.block_m = rows, .block_n = 64, .block_k = 256, .swap_ab = 1});
      space.add({.block_m = rows, .block_n = 64, .block_k = 128, .swap_ab = 1, .split_k = 8}, 2);
    }
    if (rows >= 32) {
      for (const int columns : {192, 256})
        space.add({.block_m = rows, .block_n = columns, .swap_ab = 1});
    }
  }
  for (const int rows : {16, 32, 64}) {
    for (const int columns : {16, 24, 32, 40, 48, 56, 80, 96, 112}) {
      space.add(
          {.block_m = rows, .block_n = columns, .block_k = rows < 64 && columns <= 32 ? 256 : 128});
    }
  }
}

/// Too few output tiles to fill the GPU.
void add_middle(Space& space) {
  for (const int split : {1, 2, 3, 4}) {
    for (const int rows : {80, 96, 112})
      space.add({.block_m = rows, .block_n = 64, .swap_ab = 1, .split_k = split});
    if (split == 1) continue;
    for (const int rows : {80, 96, 112, 144})
      space.add({.block_m = rows, .block_n = 128, .swap_ab = 1, .split_k = split});
    for (const int columns : {48, 64, 80, 96, 128})
      space.add({.block_m = 128, .block_n = columns, .split_k = split});
  }
  for (const int columns : {128, 160, 192, 224}) space.add({.block_m = 64, .block_n = columns});
  for (const int columns : {64, 96})
    space.add({.block_m = 64, .block_n = columns, .block_k = 128, .cluster_m = 2});
}

/// Bands of up to about 2,048 rows, whose strips of A stay in L2 while they sweep across N.
GemmVariant banded(GemmVariant tile) {
  if (tile.block_m >= 192) tile.group_m = 8;
  return tile;
}

/// Tensor-core bound: the tile whose waves come out fullest wins, so both sides go in fine steps.
/// Sharing the larger operand saves the most traffic, and so power, which limits long products.
void add_compute_bound(Space& space) {
  for (int fine = 32; fine <= 256; fine += 16) {
    space.add({.block_m = 128, .block_n = fine});
    if (fine < 64) continue;
    if (fine >= 96) space.add({.block_m = 128, .block_n = fine, .cluster_m = 2});
    if (fine <= 128) space.add({.block_m = 128, .block_n = fine, .cluster_n = 2});
    space.add(banded({.block_m = fine, .block_n = 128, .swap_ab = 1}));
    space.add(banded({.block_m = fine, .block_n = 128, .swap_ab = 1, .cluster_n = 2}));
    for (const int coarse : {192, 256}) {
      space.add(banded({.block_m = fine, .block_n = coarse, .swap_ab = 1}));
    }
  }
  for (int fine = 72; fine <= 192; fine += 8) {
    for (const int coarse : {192, 256}) {
      space.add(banded({.block_m = fine, .block_n = coarse, .swap_ab = 1, .cluster_m = 2}));
      space.add(banded({.block_m = coarse, .block_n = fine, .cluster_n = 2}));
    }
  }
  for (const int rows : {64, 96, 128, 160}) {
    space.add({.block_m = rows, .block_n = 128, .swap_ab = 1, .cluster_m = 2, .cluster_n = 2});
  }
  // With several waves, ping-pong hides the stores.
  for (const int fine : {160, 176, 192}) {
    space.add(
        banded({.block_m = fine, .block_n = 128, .swap_ab = 1, .cluster_n = 2, .ping_pong = 1}));
    space.add({.block_m = 128, .block_n = fine, .cluster_m = 2, .ping_pong = 1});
  }
  // For the largest tiles the order shows.
  for (const auto& [rows, columns] : {std::pair{128, 256}, {256, 128}, {192, 192}, {256, 192}}) {
    space.add(banded({.block_m = rows, .block_n = columns}));
    space.add({.block_m = rows, .block_n = columns, .cluster_m = 2, .group_m = 8});
  }
}

/// The partial products leave room for few large tiles. Tiles that follow the blocks of scales need
/// the least arithmetic, and with two boxes in a stage the tensor cores wait less.
void add_fp8(Space& space) {
  for (const auto& [cluster_m, cluster_n] : {std::pair{1, 1}, {1, 2}, {2, 1}}) {
    const auto add = [&, m = cluster_m, n = cluster_n](GemmVariant tile) {
      tile.cluster_m = m;
      tile.cluster_n = n;
      space.add(banded(tile));
    };
    for (const int columns : {64, 96, 112, 128}) {
      for (const int rows : {192, 256}) add({.block_m = rows, .block_n = columns});
      add({.block_m = 128, .block_n = columns, .block_k = 128});
    }
    add({.block_m = 128, .block_n = 192});
  }
}

}  // namespace

std::vector<Config> gemm_space(const Target& target) {
  Space space(target);
  add_memory_bound(space);
  add_middle(space);
  add_compute_bound(space);
  if (target.type == DataType::fp8) add_fp8(space);
  return space.configs();
}

}  // namespace wavetune::detail
