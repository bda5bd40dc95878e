#include "ops/operands.hpp"

#include "base/fail.hpp"

namespace wavetune::detail {

void validate_count(std::string_view name, std::int64_t value, std::int64_t least,
                    std::int64_t most) {
  if (value < least || value > most) {
    reject("{} must be from {} to {}, not {}", name, least, most, value);
  }
}

void validate_side(std::string_view name, std::int64_t value) {
  if (value < kSideMultiple || value > kLongestSide || value % kSideMultiple != 0) {
    reject("{} must be a multiple of 8 from 8 to 2^30 (TMA moves rows of 16 bytes), not {}", name,
           value);
  }
}

void validate_address(std::string_view name, const void* data, unsigned alignment) {
  if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    reject("{} must be {}-byte aligned, but is at {}", name, alignment, data);
  }
}

void validate_array(std::string_view name, const void* data, unsigned alignment) {
  if (data == nullptr) reject("{} is null", name);
  validate_address(name, data, alignment);
}

void validate_workspace(const void* data, std::int64_t bytes, std::int64_t needed,
                        std::string_view function) {
  if (bytes < needed) {
    reject("the workspace has {} bytes and needs {}; see {}", bytes, needed, function);
  }
  validate_array("workspace", data);
}

void validate_stride(std::string_view name, std::int64_t stride, std::int64_t least) {
  if (stride != 0 && (stride < least || stride > kLongestStride || stride % kSideMultiple != 0)) {
    reject("{} must be 0, or a multiple of 8 from {} to below 2^39, not {}", name, least, stride);
  }
}

}  // namespace wavetune::detail
