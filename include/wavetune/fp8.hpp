#pragma once

#include <cstdint>

#include "wavetune/program.hpp"

namespace wavetune {

/// The fp32 factors that go with a matrix of e4m3 numbers: an element stands for its number times
/// its scale.
struct Scales {
  enum class Per {
    /// 128 x 128 elements of weights, or 128 columns of one row of activations. The blocks at the
    /// edges may be smaller.
    block,
    /// An output channel of weights, or a token of activations.
    row,
    /// The whole matrix. Each expert's weights are one.
    tensor,
  };

  /// On the GPU.
  const float* data = nullptr;
  Per per = Per::block;
  /// From one scale to the next along the matrix's rows, along its columns, and from one expert to
  /// the next. 0 means packed, with the columns' scales next to each other.
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t expert_stride = 0;
};

/// How the activations of an FP8 product become e4m3.
///
/// - By default they are 16-bit, and each block or row gets its largest magnitude / 448 as a scale.
/// - With `scales.data`, they are 16-bit and divided by that one scale; `scales.per` is `tensor`.
/// - With `done`, they are e4m3 already, and have these scales.
struct Quantization {
  Scales scales = {};
  bool done = false;
  /// Rounds the scales that are found up to powers of two, as the format "ue8m0" wants.
  bool powers_of_two = false;
};

/// Makes e4m3 activations and their scales from x[rows, columns]. `columns` and `ldq` are multiples
/// of 16, and the rules of GemmArguments hold otherwise.
struct QuantizeArguments {
  const void* x = nullptr;
  void* q = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  /// Of x: bf16 or fp16.
  DataType type = DataType::bf16;
  /// Written if they are for each block or row, and read if there is one for the tensor.
  Scales scales = {};
  bool powers_of_two = false;
  std::int64_t ldx = 0;
  std::int64_t ldq = 0;
};

/// Starts that on `stream`, for a caller who multiplies the same activations several times.
void quantize(const QuantizeArguments& arguments, Stream stream = nullptr);

}  // namespace wavetune
