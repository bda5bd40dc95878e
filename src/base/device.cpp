#include "base/device.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"

namespace wavetune::detail {
namespace {

constexpr int kKiB = 1024;
constexpr std::int64_t kMiB = 1 << 20;

std::vector<Device> known_devices() {
  // From the vendors' data sheets. For AMD, l2_bytes is the last-level cache.
  return {
      {"a100", "sm_80", 108, 32, 2048, 32, 65536, 164 * kKiB, 163 * kKiB, 40 * kMiB},
      {"h20", "sm_90", 78, 32, 2048, 32, 65536, 228 * kKiB, 227 * kKiB, 60 * kMiB},
      {"h100", "sm_90", 132, 32, 2048, 32, 65536, 228 * kKiB, 227 * kKiB, 50 * kMiB},
      {"h200", "sm_90", 132, 32, 2048, 32, 65536, 228 * kKiB, 227 * kKiB, 60 * kMiB},
      {"b200", "sm_100", 148, 32, 2048, 32, 65536, 228 * kKiB, 227 * kKiB, 126 * kMiB},
      {"mi308x", "gfx942", 80, 64, 2048, 32, 131072, 64 * kKiB, 64 * kKiB, 256 * kMiB},
      {"mi355x", "gfx950", 256, 64, 2048, 32, 131072, 160 * kKiB, 160 * kKiB, 256 * kMiB},
  };
}

}  // namespace

Device named_device(std::string_view name) {
  std::vector<std::string> names;
  for (const Device& device : known_devices()) {
    if (device.name == lower_case(name)) return device;
    names.push_back(device.name);
  }
  reject("unknown device {}; choose from {}", quote(name), fmt::join(names, ", "));
}

std::string short_name(const Device& device) {
  std::string words = lower_case(device.name);
  std::ranges::replace_if(words, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  if (device.name.starts_with(kSimulated)) return words;
  const std::vector<std::string_view> parts = split(words, '-');
  std::string same_chip;
  for (const Device& known : known_devices()) {
    if (known.sms != device.sms) continue;
    if (std::ranges::count(parts, known.name) > 0) return known.name;
    if (known.architecture == device.architecture && known.l2_bytes == device.l2_bytes) {
      same_chip = known.name;
    }
  }
  return same_chip.empty() ? words : same_chip;
}

std::string chip_name(const Device& device) {
  return fmt::format("{} with {} SMs", short_name(device), device.sms);
}

int resident_blocks(const Device& device, const Resources& resources, std::int64_t warps) {
  std::int64_t blocks = device.blocks_per_sm;
  if (resources.shared_bytes > 0) {
    const std::int64_t reserved = device.shared_bytes_per_sm - device.shared_bytes_per_block;
    blocks = std::min(blocks, device.shared_bytes_per_sm / (resources.shared_bytes + reserved));
  }
  if (warps > 0) {
    blocks = std::min(blocks, device.threads_per_sm / device.warp_threads / warps);
    if (resources.registers > 0) {
      const std::int64_t per_warp = round_up(resources.registers, 8) * device.warp_threads;
      blocks = std::min(blocks, device.registers_per_sm / per_warp / warps);
    }
  }
  return static_cast<int>(std::max<std::int64_t>(blocks, 1));
}

}  // namespace wavetune::detail
