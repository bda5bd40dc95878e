// Descriptors for TMA copies of row-major matrices of 16-bit elements.
#pragma once

#include <array>
#include <cstdint>

namespace wavetune::detail {

/// The driver's CUtensorMap.
struct alignas(128) TensorMap {
  std::array<std::uint64_t, 16> opaque{};
};

struct Matrix {
  const void* data;
  std::int64_t rows;
  std::int64_t columns;
  /// In elements.
  std::int64_t row_stride;
};

/// A box of 64 columns is swizzled over its 128 bytes; a narrower one is not swizzled.
TensorMap make_tensor_map(const Matrix& matrix, int box_rows, int box_columns);

}  // namespace wavetune::detail
