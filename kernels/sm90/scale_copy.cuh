// What fills the stages of an FP8 product beside TMA.
#pragma once

#include "sm90/copy.cuh"
#include "sm90/quantize.cuh"
#include "sm90/scales.hpp"

namespace sm90 {

__device__ const float kUnitScale = 1;

/// One warp would hold the product up, so the three spare warps of the producer take the stages in
/// turn. More warps than stages could mistake the phase of a barrier.
template <typename Plan>
struct ScaleTurn {
  static constexpr int kWarps = Plan::kStages < 3 ? Plan::kStages : 3;
  /// Stages until this warp's next. It starts as the warp's number.
  int wait;

  __device__ bool take() {
    if (wait >= kWarps) return false;
    wait = wait == 0 ? kWarps - 1 : wait - 1;
    return wait == kWarps - 1;
  }
};

/// Copies a tile's scales, which TMA would not take as they lie, and quantises its rows if they are
/// wide. `Plan` is a ScaledPlan.
template <typename Plan>
class ScaleCopy {
 public:
  /// `weight_row` is the first of this lane's run, or negative if the run is past the edge. Wide
  /// rows are those that `tokens` names, unless it is null.
  __device__ ScaleCopy(const Scales& scales, int first_row, int rows, int weight_row, int expert,
                       const int* tokens = nullptr)
      : scales_(scales),
        activations_(scales.activations.data + first_row * scales.activations.row_stride),
        weights_(weight_row < 0 || scales.channels != 0
                     ? nullptr
                     : scales.weights.data + expert * scales.expert_stride +
                           weight_row / kScaleBlock * scales.weights.row_stride),
        tokens_(tokens),
        first_row_(first_row),
        rows_(rows) {}

  /// Fills the ring's stage, which starts at `k` of the product's `depth`.
  template <typename Ring>
  __device__ void fill(const Ring& ring, int k, int depth) const {
    const bool quantizes = Plan::kQuantizes && scales_.wide != nullptr;
    const int first_box = ring.stage() * Plan::kBoxes;
    ring.wait_emptied();
#pragma unroll
    for (int box = 0; box < Plan::kBoxes; ++box) {
      start(shared_base() + scales_of(first_box + box), k + box * kScaleBlock, depth,
            quantizes ? 0 : rows_);
    }
    if (!quantizes) return ring.arrive_after_pieces();
    quantize(first_box, k, depth);
    wait_for_pieces();
    fence_for_copy_engine();
    ring.filled().arrive_if(true);
  }

 private:
  __device__ static int scales_of(int box) {
    return Plan::kScalesOffset + box * Plan::kBoxScaleBytes;
  }

  /// A box that lies past the end gets zeros.
  __device__ void start(SharedAddress to, int k, int depth, int rows) const {
    const bool inside = k < depth;
    const u32 block = inside ? static_cast<u32>(k) / kScaleBlock : 0;
    copy_word(to + lane_index() * 4,
              weights_ == nullptr ? &kUnitScale : weights_ + block * scales_.weights.block_stride,
              inside);
    const ScaleGrid& grid = scales_.activations;
    const float* from = activations_ + block * grid.block_stride;
    to += kScaleRuns * 4;
    // Each copy takes shared memory's time from the tensor cores, so wide ones are better.
    if (grid.row_stride == 1 && rows % 4 == 0 && reinterpret_cast<u64>(from) % 16 == 0) {
#pragma unroll
      for (int first = 0; first < Plan::kActivationRows; first += 4 * kWarpThreads) {
        const int row = first + 4 * lane_index();
        if (row < rows) copy_piece(to + row * 4, from + row, inside);
      }
      return;
    }
    from += lane_index() * grid.row_stride;
#pragma unroll
    for (int first = 0; first < Plan::kActivationRows; first += kWarpThreads) {
      if (first + lane_index() >= rows) break;
      copy_word(to + (first + lane_index()) * 4, from, inside);
      from += kWarpThreads * grid.row_stride;
    }
  }

  /// Half a warp takes one row of one box, and swizzles it as TMA would. The loads of several
  /// passes are under way together.
  __device__ void quantize(int first_box, int k, int depth) const {
    constexpr int kPasses = 4;
    const int column = lane_index() % kBlockLanes * 8;
    const float given = scales_.activations.data != nullptr ? __ldcg(scales_.activations.data) : 0;
#pragma unroll 1
    for (int first = 0; first < rows_ * Plan::kBoxes; first += 2 * kPasses) {
      const auto place = [&](int pass) {
        const int index = first + 2 * pass + lane_index() / kBlockLanes;
        return int2{index / Plan::kBoxes, index % Plan::kBoxes};
      };
      uint4 bits[kPasses];
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const auto [row, box] = place(pass);
        const int from = k + box * kScaleBlock + column;
        bits[pass] = row < rows_ && from < depth ? __ldcg(wide_row(row) + from / 8) : uint4{};
      }
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (first + 2 * pass >= rows_ * Plan::kBoxes) break;
        const auto values = scales_.half != 0 ? EightValues::of<Element::fp16>(bits[pass])
                                              : EightValues::of<Element::bf16>(bits[pass]);
        const float scale = scales_.activations.data != nullptr
                                ? given
                                : values.scale_of_block(scales_.powers_of_two != 0);
        const auto [row, box] = place(pass);
        if (row >= rows_) continue;
        *shared_at<uint2>((first_box + box) * Plan::kBoxBytes + Plan::kOffsetOfA +
                          row * kBoxRowBytes + (column ^ row % 8 * 16)) = values.over(scale);
        if (column == 0) shared_at<float>(scales_of(first_box + box))[kScaleRuns + row] = scale;
      }
    }
  }

  __device__ const uint4* wide_row(int row) const {
    const int index = tokens_ != nullptr ? tokens_[first_row_ + row] : first_row_ + row;
    return static_cast<const uint4*>(scales_.wide) + index * (scales_.wide_stride / 8);
  }

  const Scales& scales_;
  const float* activations_;
  const float* weights_;
  const int* tokens_;
  int first_row_;
  int rows_;
};

}  // namespace sm90
