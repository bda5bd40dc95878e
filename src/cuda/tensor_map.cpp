#include "cuda/tensor_map.hpp"

#include "cuda/driver.hpp"

namespace wavetune::detail {

TensorMap make_tensor_map(const void* data, std::initializer_list<BoxAxis> axes, int fetch_bytes) {
  // The driver's CU_TENSOR_MAP_* constants.
  constexpr int kUint16 = 1;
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
    stride_bytes.at(rank) = axis.stride * 2;
    box.at(rank++) = axis.box;
  }
  TensorMap map;
  check(driver().encode_tensor_map(
            &map, kUint16, rank, data, extents.data(), &stride_bytes[1], box.data(), steps.data(),
            kNone, box[0] == 64 ? kSwizzle128 : kNone,
            fetch_bytes == 128 ? kPromoteTo128Bytes : kPromoteTo256Bytes, kNone),
        "describing a tensor to TMA");
  return map;
}

}  // namespace wavetune::detail
