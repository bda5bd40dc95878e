// One config of paged attention: its parameters, its limits, and its programs.
#pragma once

#include <string>
#include <vector>

#include "base/device.hpp"
#include "paged_attention/layout.hpp"
#include "wavetune/program.hpp"

namespace wavetune::detail {

/// Its functions are those of GemmVariant.
struct PagedVariant {
  static constexpr const char* kTitle = "the built-in paged attention";

  /// Rows of queries, and keys in a step.
  int block_m = 128;
  int block_n = 128;
  /// For the keys, and as many for the values.
  int num_stages = 2;
  /// Not parameters.
  int head_dim = 128;
  bool fp8 = false;

  [[nodiscard]] PagedVariant with(const Config& config) const;
  [[nodiscard]] Config config() const;

  /// With a second stage for the queries if it fits.
  [[nodiscard]] paged_kernel::Layout layout(const Device& device) const;
  [[nodiscard]] std::string obstacle(const Device& device) const;
  [[nodiscard]] Program program(const Device& device, DataType type) const;

  auto operator<=>(const PagedVariant&) const = default;
};

/// The variants that the tuner chooses among on this device.
std::vector<PagedVariant> paged_space(const Device& device, int head_dim, bool fp8 = false);

/// The kernels that run before and after a variant's. They are the same for all variants.
Program paged_schedule_program();
Program paged_merge_program(DataType type);

}  // namespace wavetune::detail
