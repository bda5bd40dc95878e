// Checks on the built-in kernels' arguments. All throw InputError, naming the argument and what it
// must be.
#pragma once

#include <cstdint>
#include <string_view>

namespace wavetune::detail {

/// TMA's coordinates are 32-bit, and a tile may start a little past the edge.
constexpr std::int64_t kLongestSide = std::int64_t{1} << 30;
/// TMA's strides have 40 bits.
constexpr std::int64_t kLongestStride = (std::int64_t{1} << 39) - 8;
/// TMA moves rows of 16 bytes.
constexpr std::int64_t kSideMultiple = 8;

inline std::int64_t stride_or(std::int64_t stride, std::int64_t packed) {
  return stride == 0 ? packed : stride;
}

void validate_count(std::string_view name, std::int64_t value, std::int64_t least,
                    std::int64_t most = kLongestSide);
/// For the length of a matrix's rows.
void validate_side(std::string_view name, std::int64_t value);
/// A null address passes.
void validate_address(std::string_view name, const void* data, unsigned alignment);
void validate_array(std::string_view name, const void* data, unsigned alignment = 16);
/// `function` is the one that tells how much is needed.
void validate_workspace(const void* data, std::int64_t bytes, std::int64_t needed,
                        std::string_view function);
/// 0 passes.
void validate_stride(std::string_view name, std::int64_t stride, std::int64_t least);

}  // namespace wavetune::detail
