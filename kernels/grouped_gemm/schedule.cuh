// From the experts' row counts, which only the GPU knows, to this block's tiles.
#pragma once

#include "grouped_gemm/config.cuh"

namespace grouped_kernel {

/// Clusters take units in turn, expert by expert. A whole warp walks the schedule, and looks at 32
/// experts at a time.
class Schedule {
 public:
  /// `ends` is the problem's, in shared memory, held to the range of its rows.
  __device__ Schedule(const Problem& problem, const int* ends)
      : problem_(problem), ends_(ends), unit_(blockIdx.x / CLUSTER_N) {}

  __device__ static int rank() { return static_cast<int>(blockIdx.x % CLUSTER_N); }

  /// The same in all lanes.
  __device__ Tile next() {
    for (; first_expert_ < problem_.experts; first_expert_ += kWarpThreads) {
      const int own = first_expert_ + lane_index();
      const u32 units = own < problem_.experts ? row_tiles(own) * problem_.units_n : 0;
      const u32 all_units = __reduce_add_sync(kAllLanes, units);
      if (unit_ < all_units) {
        const u32 through = running_sum(units);
        const int owner = __ffs(static_cast<int>(__ballot_sync(kAllLanes, unit_ < through))) - 1;
        const u32 within = unit_ - __shfl_sync(kAllLanes, through - units, owner);
        unit_ += gridDim.x / CLUSTER_N;
        return tile_of(first_expert_ + owner, within);
      }
      unit_ -= all_units;
    }
    return {};
  }

  __device__ u32 rows(int expert) const { return max(ends_[expert] - first_row(expert), 0); }

 private:
  /// Units run down this many row tiles, then across, so that those in flight share strips in L2.
  static constexpr u32 kBand = 2048 / BLOCK_M;

  __device__ int first_row(int expert) const { return expert == 0 ? 0 : ends_[expert - 1]; }
  __device__ u32 row_tiles(int expert) const { return (rows(expert) + BLOCK_M - 1) / BLOCK_M; }

  __device__ Tile tile_of(int expert, u32 unit) const {
    const u32 tiles = row_tiles(expert);
    u32 down = 0;
    u32 across = unit;
    u32 start = 0;
    u32 length = rows(expert);
    if (tiles > 1) {
      const u32 band_top = unit / (kBand * problem_.units_n) * kBand;
      const u32 within = unit - band_top * problem_.units_n;
      const u32 height = min(kBand, tiles - band_top);
      across = within / height;
      down = band_top + within - across * height;
      // The rows are shared out evenly: a short last tile would read its weights for little work.
      const u32 steps = (length + ROW_STEP - 1) / ROW_STEP;
      const u32 each = steps / tiles;
      const u32 longer = steps - each * tiles;
      start = (down * each + min(down, longer)) * ROW_STEP;
      length = min((each + (down < longer ? 1 : 0)) * ROW_STEP, length - start);
    }
    return {first_row(expert) + static_cast<int>(start), static_cast<int>(length),
            (static_cast<int>(across) * CLUSTER_N + rank()) * problem_.tile_columns, expert};
  }

  const Problem& problem_;
  const int* ends_;
  int first_expert_ = 0;
  /// Counted from the first unit of first_expert_.
  u32 unit_;
};

}  // namespace grouped_kernel
