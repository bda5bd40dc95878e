#include "cuda/memory.hpp"

#include <Eigen/Core>

#include "base/fail.hpp"
#include "cuda/driver.hpp"

namespace wavetune::detail {
namespace {

/// Calls `action` with a value of the host type that stands for `type`.
template <typename Action>
auto with_host_type(DataType type, const Action& action) {
  if (type == DataType::bf16) return action(Eigen::bfloat16());
  if (type == DataType::fp16) return action(Eigen::half());
  if (type == DataType::fp32) return action(float());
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
