// What the model needs to know about a GPU.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace wavetune::detail {

struct Device {
  std::string name;
  /// Such as sm_90 or gfx942.
  std::string architecture;
  int sms = 0;
  int warp_threads = 32;
  int threads_per_sm = 2048;
  int blocks_per_sm = 32;
  int registers_per_sm = 65536;
  int shared_bytes_per_sm = 0;
  int shared_bytes_per_block = 0;
  std::int64_t l2_bytes = 0;

  bool operator==(const Device&) const = default;
};

/// What a compiled config takes of the GPU. 0 means not known.
struct Resources {
  int registers = 0;
  int shared_bytes = 0;
  /// Blocks that the whole GPU runs at once.
  int wave_blocks = 0;

  bool operator==(const Resources&) const = default;
};

/// A GPU by its short name, such as "h100". Throws InputError with the names that there are.
Device named_device(std::string_view name);

/// How a simulated device's name starts.
constexpr std::string_view kSimulated = "sim:";

/// "h100" for "NVIDIA H100 80GB HBM3", and for an H800, which is the same chip. For a GPU that is
/// simulated or not known, its name in letters and digits.
std::string short_name(const Device& device);

/// The same for GPUs that can share measurements.
std::string chip_name(const Device& device);

/// Blocks of `warps` warps that one SM holds at once; at least 1. `warps` may be 0 if not known.
int resident_blocks(const Device& device, const Resources& resources, std::int64_t warps);

}  // namespace wavetune::detail
