// Descriptors for TMA copies of tensors.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>

#include "base/data_type.hpp"

namespace wavetune::detail {

/// The driver's CUtensorMap.
struct alignas(128) TensorMap {
  std::array<std::uint64_t, 16> opaque{};
};

/// One dimension of a tensor, and how much of it a box covers.
struct BoxAxis {
  std::int64_t length;
  /// In elements.
  std::int64_t stride;
  int box;
};

/// Up to five axes, the innermost first; its stride must be 1. A box that is 128 bytes wide is
/// swizzled; a narrower one is not swizzled. A miss in L2 fetches `fetch_bytes`, 128 or 256.
TensorMap make_tensor_map(const void* data, DataType type, std::initializer_list<BoxAxis> axes,
                          int fetch_bytes = 256);

struct Matrix {
  const void* data;
  DataType type;
  std::int64_t rows;
  std::int64_t columns;
  /// In elements.
  std::int64_t row_stride;
};

inline TensorMap make_tensor_map(const Matrix& matrix, int box_rows, int box_columns) {
  return make_tensor_map(
      matrix.data, matrix.type,
      {{matrix.columns, 1, box_columns}, {matrix.rows, matrix.row_stride, box_rows}});
}

/// As in sm90/copy.cuh.
struct BoxMaps {
  TensorMap whole;
  TensorMap edge;
};

/// For `length` cut into boxes of `box`. Kernels prefetch both maps, so one that is not needed is a
/// copy of the other.
template <typename MakeMap>
BoxMaps box_maps(std::int64_t length, int box, const MakeMap& make_map) {
  const TensorMap whole = make_map(static_cast<int>(std::min<std::int64_t>(length, box)));
  const auto rest = static_cast<int>(length % box);
  return {whole, rest == 0 || length < box ? whole : make_map(rest)};
}

}  // namespace wavetune::detail
