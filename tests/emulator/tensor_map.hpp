// What the emulator keeps in a CUtensorMap.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace wavetune::emulator {

struct TensorMap {
  /// Whether the driver would accept it.
  [[nodiscard]] bool valid() const;

  std::byte* data;
  std::array<std::uint64_t, 5> stride_bytes;
  std::array<std::uint64_t, 5> lengths;
  std::array<std::uint32_t, 5> box;
  std::uint32_t rank;
  bool swizzles;
};
static_assert(sizeof(TensorMap) <= 128);

}  // namespace wavetune::emulator
