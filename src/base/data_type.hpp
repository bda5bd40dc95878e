// What the host needs to know of each type of element.
#pragma once

#include <array>
#include <string_view>

#include "wavetune/program.hpp"

namespace wavetune::detail {

struct DataTypeTraits {
  std::string_view name;
  int bytes;
  /// The gap between 1 and the next value; 0 for an integer.
  double epsilon;
};

/// In the order of DataType.
inline constexpr std::array<DataTypeTraits, 5> kDataTypes{{{"bf16", 2, 0x1p-7},
                                                           {"fp16", 2, 0x1p-10},
                                                           {"fp32", 4, 0x1p-23},
                                                           {"int32", 4, 0},
                                                           {"fp8", 1, 0x1p-3}}};

inline const DataTypeTraits& traits_of(DataType type) {
  return kDataTypes.at(static_cast<std::size_t>(type));
}
inline int element_bytes(DataType type) { return traits_of(type).bytes; }
inline std::string_view type_name(DataType type) { return traits_of(type).name; }

}  // namespace wavetune::detail
