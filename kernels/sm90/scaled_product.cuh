// The main loop of an FP8 product. The tensor cores keep too few bits of a long sum, so they sum
// one box of K at a time, which is then scaled and added up in fp32.
#pragma once

#include "sm90/scales.hpp"
#include "sm90/wgmma.cuh"

namespace sm90 {

/// What one thread multiplies a slab by, if its rows are activations. The weights' scale changes
/// only where a multiple of kGroup columns ends.
template <int Width, int Rows>
class RowFactors {
 public:
  __device__ RowFactors(const float* scales, int warp_row) {
    const int row = (warp_row + lane_index() / 4) % Rows;
    upper_ = scales[kScaleRuns + row];
    lower_ = scales[kScaleRuns + row + 8];
#pragma unroll
    for (int i = 0; i < Width / kGroup; ++i) groups_[i] = scales[i * kGroup / kScaleRun];
  }

  template <int Used>
  __device__ void add(float* sums, const float* product) const {
#pragma unroll
    for (int i = 0; i < Used / 2; ++i) {
      sums[i] += (i % 4 < 2 ? upper_ : lower_) * groups_[i / 4 * 8 / kGroup] * product[i];
    }
  }

 private:
  static constexpr int kGroup = Width % kScaleBlock == 0 ? kScaleBlock : Width & -Width;

  float upper_;
  float lower_;
  float groups_[Width / kGroup];
};

/// The same if its rows are weights. `Paired` says that a warp's two runs are of different blocks.
template <bool Paired>
class ColumnFactors {
 public:
  __device__ ColumnFactors(const float* scales, int warp_row)
      : columns_(reinterpret_cast<const float2*>(scales + kScaleRuns) + lane_index() % 4),
        upper_(scales[warp_row / kScaleRun]),
        lower_(Paired ? scales[warp_row / kScaleRun + 1] : upper_) {}

  template <int Used>
  __device__ void add(float* sums, const float* product) const {
#pragma unroll
    for (int i = 0; i < Used / 2; i += 4) {
      const float2 pair = columns_[i];
      sums[i] += upper_ * pair.x * product[i];
      sums[i + 1] += upper_ * pair.y * product[i + 1];
      sums[i + 2] += lower_ * pair.x * product[i + 2];
      sums[i + 3] += lower_ * pair.y * product[i + 3];
    }
  }

 private:
  const float2* columns_;
  float upper_;
  float lower_;
};

/// The first `Used` columns of a consumer's product, over the stages. `Plan` has
/// kBoxes, kBoxBytes, kScalesOffset, kBoxScaleBytes, kPartials and the class Factors.
template <typename Plan, int Used, int Width, int Slabs>
class ScaledProduct {
 public:
  /// `warp_row` is the first row of this warp in the tile.
  __device__ ScaledProduct(Accumulator<Width> (&sums)[Slabs], int warp_row)
      : sums_(sums), warp_row_(warp_row) {}

  template <typename Ring>
  __device__ void multiply(OperandTile rows, OperandTile columns, Ring& ring, int steps) {
#pragma unroll
    for (auto& slab : sums_) slab.template clear<Used>();
#pragma unroll
    for (auto& partial : partials_) partial.define();
#pragma unroll 1
    do {
      const int first_box = ring.stage() * Plan::kBoxes;
      rows_ = rows.plus_bytes(first_box * Plan::kBoxBytes);
      columns_ = columns.plus_bytes(first_box * Plan::kBoxBytes);
      scales_ = Plan::kScalesOffset + first_box * Plan::kBoxScaleBytes;
      ring.wait_filled();
      start<0>();
      if constexpr (Plan::kPartials > 1) start<1>();
      finish_from<0>();
      __syncwarp();  // All lanes have read the scales before one of them releases the stage.
      ring.finish_stage();
    } while (--steps > 0);
  }

 private:
  /// A part is one slab's product over one box.
  static constexpr int kParts = Plan::kBoxes * Slabs;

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

  template <int Part>
  __device__ void finish_from() {
    const typename Plan::Factors factors(
        shared_at<float>(scales_ + Part / Slabs * Plan::kBoxScaleBytes),
        warp_row_ + Part % Slabs * kSlabRows);
    Accumulator<Used>& partial = partials_[Part % Plan::kPartials];
    wgmma_wait<(Part + 1 < kParts ? Plan::kPartials - 1 : 0)>();
    partial.pin();
    factors.template add<Used>(sums_[Part % Slabs].d, partial.d);
    sums_[Part % Slabs].template pin<Used>();
    if constexpr (Part + Plan::kPartials < kParts) start<Part + Plan::kPartials>();
    if constexpr (Part + 1 < kParts) finish_from<Part + 1>();
  }

  Accumulator<Width> (&sums_)[Slabs];
  Accumulator<Used> partials_[Plan::kPartials > 1 ? 2 : 1];
  int warp_row_;
  OperandTile rows_;
  OperandTile columns_;
  int scales_;
};

/// As `multiply_tile`, for FP8.
template <typename Plan, int Used, int Width, int Slabs, typename Ring>
__device__ inline void multiply_scaled_tile(Accumulator<Width> (&sums)[Slabs], OperandTile rows,
                                            OperandTile columns, Ring& ring, int steps,
                                            int warp_row) {
  ScaledProduct<Plan, Used, Width, Slabs>(sums, warp_row).multiply(rows, columns, ring, steps);
}

}  // namespace sm90
