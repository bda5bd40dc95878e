// The main loop of an FP8 product. The tensor cores keep too few bits of a long sum, so they sum
// one box of K at a time, which is then scaled and added up in fp32.
#pragma once

#include "sm90/scales.hpp"
#include "sm90/wgmma.cuh"

namespace sm90 {

/// What one thread multiplies its slabs' products over one box by, if their rows are activations.
/// The weights' scale changes only where a multiple of kGroup columns ends.
template <int Rows, int Width, int Slabs>
class RowFactors {
 public:
  __device__ RowFactors(const float* scales, int warp_row) {
    const int row = (warp_row + lane_index() / 4) % Rows;
#pragma unroll
    for (int half = 0; half < 2 * Slabs; ++half) {
      rows_[half] = scales[kScaleRuns + row + half / 2 * kSlabRows + half % 2 * 8];
    }
#pragma unroll
    for (int i = 0; i < Width / kGroup; ++i) groups_[i] = scales[i * kGroup / kScaleRun];
  }

  __device__ float of(int slab, int element) const {
    return rows_[2 * slab + element / 2 % 2] * groups_[element / 4 * 8 / kGroup];
  }

 private:
  static constexpr int kGroup = Width % kScaleBlock == 0 ? kScaleBlock : Width & -Width;

  float rows_[2 * Slabs];
  float groups_[Width / kGroup];
};

/// The same if the rows are weights, of one block. `Paired` says that a warp's runs alternate
/// between two blocks instead.
template <bool Paired, int Width, int Slabs>
class ColumnFactors {
 public:
  __device__ ColumnFactors(const float* scales, int warp_row) {
#pragma unroll
    for (int half = 0; half < (Paired ? 2 * Slabs : 1); ++half) {
      runs_[half] = scales[(warp_row + half / 2 * kSlabRows) / kScaleRun + half % 2];
    }
#pragma unroll
    for (int i = 0; i < Width / 8; ++i) {
      const float2 pair =
          reinterpret_cast<const float2*>(scales + kScaleRuns)[4 * i + lane_index() % 4];
      columns_[2 * i] = Paired ? pair.x : pair.x * runs_[0];
      columns_[2 * i + 1] = Paired ? pair.y : pair.y * runs_[0];
    }
  }

  __device__ float of(int slab, int element) const {
    const float column = columns_[element / 4 * 2 + element % 2];
    return Paired ? column * runs_[2 * slab + element / 2 % 2] : column;
  }

 private:
  float runs_[2 * Slabs];
  float columns_[Width / 4];
};

/// Which operand is on wgmma's 64-row side.
enum class RowsOf : unsigned char { activations, weights, paired_weights };

/// Where a kernel's stages hold what an FP8 product needs. Activations are `OffsetOfA` into a box.
template <auto Layout, int OffsetOfA, RowsOf Rows>
struct ScaledPlan {
  static constexpr int kStages = Layout.stages;
  static constexpr int kBoxes = Layout.boxes();
  static constexpr int kBoxBytes = Layout.box_bytes();
  static constexpr int kScalesOffset = Layout.scales_offset();
  static constexpr int kActivationRows = Layout.block_m;
  static constexpr int kBoxScaleBytes = box_scale_bytes(kActivationRows);
  static constexpr int kPartials = Layout.partials();
  static constexpr bool kQuantizes = Layout.quantizes();
  static constexpr int kOffsetOfA = OffsetOfA;

  template <int Width, int Slabs>
  __device__ static auto factors(int box, int warp_row) {
    const float* const scales = shared_at<float>(kScalesOffset + box * kBoxScaleBytes);
    if constexpr (Rows == RowsOf::activations) {
      return RowFactors<kActivationRows, Width, Slabs>(scales, warp_row);
    } else {
      return ColumnFactors<Rows == RowsOf::paired_weights, Width, Slabs>(scales, warp_row);
    }
  }
};

/// The first `Used` columns of a consumer's product, over the stages of a ScaledPlan.
///
/// The tensor cores have none of this consumer's work from the end of one product to the start of
/// the next. So all but the scaling itself is done while a product runs: the loads of the scales,
/// and the look at the next stage.
template <typename Plan, int Used, int Width, int Slabs, typename Ring>
class ScaledProduct {
 public:
  /// `warp_row` is the first row of this warp in the tile.
  __device__ ScaledProduct(Accumulator<Width> (&sums)[Slabs], OperandTile rows, OperandTile columns,
                           Ring& ring, int warp_row)
      : sums_(sums), first_rows_(rows), first_columns_(columns), ring_(ring), warp_row_(warp_row) {}

  __device__ void multiply(int steps) {
#pragma unroll
    for (auto& slab : sums_) slab.template clear<Used>();
#pragma unroll
    for (auto& partial : partials_) partial.define();
    point_at_stage();
    ring_.wait_filled();
#pragma unroll 1
    do {
      start<0>();
      if constexpr (Plan::kPartials > 1) start<1>();
      finish_from_box<0>(ring_.stage());
      ring_.wait_filled_unless(--steps == 0 || next_filled_);
    } while (steps > 0);
  }

 private:
  /// A part is one slab's product over one box.
  static constexpr int kParts = Plan::kBoxes * Slabs;

  __device__ void point_at_stage() {
    rows_ = first_rows_.plus_bytes(ring_.stage() * Plan::kBoxes * Plan::kBoxBytes);
    columns_ = first_columns_.plus_bytes(ring_.stage() * Plan::kBoxes * Plan::kBoxBytes);
    rows_.pin();
    columns_.pin();
  }

  template <int Part>
  __device__ void start() {
    constexpr int kBox = Part / Slabs * Plan::kBoxBytes;
    constexpr int kSlab = Part % Slabs * kSlabRows * kBoxRowBytes;
    Accumulator<Used>& partial = partials_[Part % Plan::kPartials];
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < kBoxRowBytes; k += 32) {
      partial.template multiply<Element::fp8>(rows_.plus_bytes(kBox + kSlab + k),
                                              columns_.plus_bytes(kBox + k), k > 0 ? 1 : 0);
    }
    wgmma_commit();
  }

  template <int Box>
  __device__ void finish_from_box(int stage) {
    __syncwarp();  // Or the assembler puts the loads, and a wait for them, between the wgmmas.
    const auto factors = Plan::template factors<Used, Slabs>(stage * Plan::kBoxes + Box, warp_row_);
    finish<Box * Slabs>(factors, stage);
    if constexpr (Slabs > 1) finish<Box * Slabs + 1>(factors, stage);
    if constexpr (Box + 1 < Plan::kBoxes) finish_from_box<Box + 1>(stage);
  }

  template <int Part, typename Factors>
  __device__ void finish(const Factors& factors, int stage) {
    constexpr bool kLast = Part + 1 == kParts;
    Accumulator<Used>& partial = partials_[Part % Plan::kPartials];
    if constexpr (kLast) {
      __syncwarp();  // As in finish_from_box.
      ring_.advance();
      point_at_stage();
      next_filled_ = ring_.is_filled();
    }
    wgmma_wait<(kLast ? 0 : Plan::kPartials - 1)>();
    partial.pin();
    if constexpr (kLast) ring_.release(stage);
#pragma unroll
    for (int i = 0; i < Used / 2; ++i) {
      sums_[Part % Slabs].d[i] += factors.of(Part % Slabs, i) * partial.d[i];
    }
    sums_[Part % Slabs].template pin<Used>();
    if constexpr (Part + Plan::kPartials < kParts) start<Part + Plan::kPartials>();
  }

  Accumulator<Width> (&sums_)[Slabs];
  Accumulator<Used> partials_[Plan::kPartials > 1 ? 2 : 1];
  OperandTile first_rows_;
  OperandTile first_columns_;
  Ring& ring_;
  int warp_row_;
  OperandTile rows_;
  OperandTile columns_;
  bool next_filled_;
};

/// As `multiply_tile`, for FP8.
template <typename Plan, int Used, int Width, int Slabs, typename Ring>
__device__ inline void multiply_scaled_tile(Accumulator<Width> (&sums)[Slabs], OperandTile rows,
                                            OperandTile columns, Ring& ring, int steps,
                                            int warp_row) {
  ScaledProduct<Plan, Used, Width, Slabs, Ring>(sums, rows, columns, ring, warp_row)
      .multiply(steps);
}

}  // namespace sm90
