// The scales of an FP8 product. Plain C++: host and device code both compile it.
#pragma once

#include "sm90/sizes.hpp"

namespace sm90 {

/// Elements of K, and rows of the weights, that share a scale. One box holds this much of K.
constexpr int kScaleBlock = kBoxRowBytes;
/// A stage has the weights' scale for each run of this many rows, wherever the tile's edges lie.
constexpr int kScaleRun = 8;
constexpr int kScaleRuns = 32;

/// What a stage holds for each box: the weights' scales, then one for each row of activations.
constexpr int box_scale_bytes(int activation_rows) { return (kScaleRuns + activation_rows) * 4; }

/// What a consumer's sums and products over one box take. If its rows are weights, it also holds a
/// scale for each of its columns, of which 16 fit beside its addresses.
constexpr int scaled_registers(int slabs, int partials, int columns, bool weight_rows) {
  return (slabs + partials) * columns / 2 + (weight_rows && columns > 64 ? columns / 4 - 16 : 0);
}

/// The products over one box that a consumer keeps beside its sums. With two, it scales one while
/// the tensor cores make the other.
constexpr int partial_products(int slabs, int boxes, int columns, bool weight_rows, int consumers) {
  const bool room =
      scaled_registers(slabs, 2, columns, weight_rows) <= most_accumulator_registers(consumers);
  return slabs * boxes > 1 && room ? 2 : 1;
}

/// A stride of 0 gives all rows, or all blocks, the same scale.
struct ScaleGrid {
  const float* data;
  long long row_stride;
  long long block_stride;
};

struct Scales {
  ScaleGrid activations;
  /// Its rows are blocks of the weights' rows, or else channels, which scale the finished sums.
  ScaleGrid weights;
  long long expert_stride;
  int channels;
  /// Whether the output and the bias are fp16, and not bf16.
  int half;
  /// If set, the activations are these 16-bit rows, which the product quantises as it loads them:
  /// by the one scale in `activations`, or if there is none by block.
  const void* wide;
  long long wide_stride;
  int powers_of_two;
};

}  // namespace sm90
