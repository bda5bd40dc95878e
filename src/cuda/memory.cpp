#include "cuda/memory.hpp"

#include <Eigen/Core>

#include "base/fail.hpp"
#include "cuda/driver.hpp"

namespace wavetune::detail {
namespace {

/// With its bits moved up, an e4m3 number is an fp16 of 1 / 256 its size.
struct E4m3 {
  E4m3() = default;
  explicit E4m3(double value) {
    const double step = std::ldexp(1.0, std::max(std::ilogb(value), -6) - 3);
    const double nearest = std::clamp(std::nearbyint(value / step) * step, -448.0, 448.0);
    const auto half = Eigen::numext::bit_cast<std::uint16_t>(Eigen::half(nearest / 256));
    bits = static_cast<std::uint8_t>((half >> 8 & 0x80) | (half >> 7 & 0x7f));
  }
  explicit operator double() const {
    if ((bits & 0x7f) == 0x7f) return NAN;
    const auto half = static_cast<std::uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    return 256 * static_cast<double>(Eigen::numext::bit_cast<Eigen::half>(half));
  }

  std::uint8_t bits = 0;
};

/// Calls `action` with a value of the host type that stands for `type`.
template <typename Action>
auto with_host_type(DataType type, const Action& action) {
  if (type == DataType::bf16) return action(Eigen::bfloat16());
  if (type == DataType::fp16) return action(Eigen::half());
  if (type == DataType::fp32) return action(float());
  if (type == DataType::fp8) return action(E4m3());
  return action(std::int32_t());
}

}  // namespace

DeviceMemory::DeviceMemory(std::int64_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  ensure_context();
  void* data = nullptr;
  check(driver().allocate(&data, bytes), fmt::format("allocating {} MiB on the GPU", bytes >> 20));
  data_.reset(static_cast<std::byte*>(data));
}

void DeviceMemory::Free::operator()(std::byte* data) const { driver().free(data); }

void upload(void* to, DataType type, std::span<const double> values) {
  if (values.empty()) return;
  with_host_type(type, [&]<typename Host>(Host) {
    std::vector<Host> rounded(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) rounded[i] = static_cast<Host>(values[i]);
    check(driver().upload(to, rounded.data(), rounded.size() * sizeof(Host)), "copying to the GPU");
  });
}

std::vector<double> download(const void* from, DataType type, std::int64_t elements) {
  if (elements == 0) return {};
  return with_host_type(type, [&]<typename Host>(Host) {
    std::vector<Host> raw(elements);
    check(driver().download(raw.data(), from, raw.size() * sizeof(Host)), "copying from the GPU");
    std::vector<double> values(raw.size());
    for (std::size_t i = 0; i < raw.size(); ++i) values[i] = static_cast<double>(raw[i]);
    return values;
  });
}

void poison(void* data, std::int64_t bytes) {
  if (bytes > 0) check(driver().set_bytes(data, 0xff, bytes), "filling GPU memory");
}

}  // namespace wavetune::detail
