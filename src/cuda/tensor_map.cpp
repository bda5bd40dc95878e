#include "cuda/tensor_map.hpp"

#include "cuda/driver.hpp"

namespace wavetune::detail {

TensorMap make_tensor_map(const void* data, DataType type, std::initializer_list<BoxAxis> axes,
                          int fetch_bytes) {
  // The driver's CU_TENSOR_MAP_* constants. Its unsigned types of 1, 2 and 4 bytes are 0, 1 and 2.
  const int bytes = element_bytes(type);
  const int unsigned_type = bytes / 2;
  constexpr int kNone = 0;
  constexpr int kSwizzle128 = 3;
  constexpr int kPromoteTo128Bytes = 2;
  constexpr int kPromoteTo256Bytes = 3;
  constexpr std::size_t kMostAxes = 5;

  std::array<std::uint64_t, kMostAxes> extents{};
  std::array<std::uint64_t, kMostAxes> stride_bytes{};
  std::array<unsigned, kMostAxes> box{};
  const std::array<unsigned, kMostAxes> steps{1, 1, 1, 1, 1};
  unsigned rank = 0;
  for (const BoxAxis& axis : axes) {
    extents.at(rank) = axis.length;
    stride_bytes.at(rank) = axis.stride * bytes;
    box.at(rank++) = axis.box;
  }
  TensorMap map;
  check(driver().encode_tensor_map(
            &map, unsigned_type, rank, data, extents.data(), &stride_bytes[1], box.data(),
            steps.data(), kNone, box[0] * bytes == 128 ? kSwizzle128 : kNone,
            fetch_bytes == 128 ? kPromoteTo128Bytes : kPromoteTo256Bytes, kNone),
        "describing a tensor to TMA");
  return map;
}

}  // namespace wavetune::detail
