// Device allocations, and typed data in them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/data_type.hpp"

namespace wavetune::detail {

class DeviceMemory {
 public:
  DeviceMemory() = default;
  /// Throws Error, with the size, when the GPU has no room.
  explicit DeviceMemory(std::int64_t bytes);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] std::int64_t bytes() const { return data_ ? bytes_ : 0; }

 private:
  struct Free {
    void operator()(std::byte* data) const;
  };

  std::unique_ptr<std::byte, Free> data_;
  std::int64_t bytes_ = 0;
};

/// Rounds `values` to `type` and stores them at a device address.
void upload(void* to, DataType type, std::span<const double> values);
std::vector<double> download(const void* from, DataType type, std::int64_t elements);

/// Sets every bit, which reads as NaN in each floating-point type.
void poison(void* data, std::int64_t bytes);

}  // namespace wavetune::detail
