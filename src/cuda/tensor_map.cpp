#include "cuda/tensor_map.hpp"

#include "cuda/driver.hpp"

namespace wavetune::detail {

TensorMap make_tensor_map(const Matrix& matrix, int box_rows, int box_columns) {
  // The driver's CU_TENSOR_MAP_* constants.
  constexpr int kUint16 = 1;
  constexpr int kNone = 0;
  constexpr int kSwizzle128 = 3;
  constexpr int kPromoteTo256Bytes = 3;

  const std::array<std::uint64_t, 2> extents{static_cast<std::uint64_t>(matrix.columns),
                                             static_cast<std::uint64_t>(matrix.rows)};
  const auto stride_bytes = static_cast<std::uint64_t>(matrix.row_stride) * 2;
  const std::array<unsigned, 2> box{static_cast<unsigned>(box_columns),
                                    static_cast<unsigned>(box_rows)};
  const std::array<unsigned, 2> steps{1, 1};
  TensorMap map;
  check(driver().encode_tensor_map(
            &map, kUint16, 2, matrix.data, extents.data(), &stride_bytes, box.data(), steps.data(),
            kNone, box_columns == 64 ? kSwizzle128 : kNone, kPromoteTo256Bytes, kNone),
        "describing a matrix to TMA");
  return map;
}

}  // namespace wavetune::detail
