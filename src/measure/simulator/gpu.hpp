// A simulated GPU that runs tiled kernels block by block.
//
// It shares no formula with the fitted models. It knows nothing of waves, G or L: it lists a
// kernel's blocks, and each books time on its SM's tensor cores and on the memory bus.
#pragma once

#include <string_view>

#include "base/device.hpp"
#include "base/numbers.hpp"
#include "family/shapes.hpp"
#include "wavetune/config.hpp"

namespace wavetune::detail {

class SimulatedGpu {
 public:
  /// `name` is one of `named_device`'s.
  explicit SimulatedGpu(std::string_view name);

  [[nodiscard]] const Device& device() const { return device_; }

  /// What a plain pipelined kernel with this config would take. Configs have block_m, block_n,
  /// num_warps, num_stages and, but for attention, block_k.
  [[nodiscard]] static Resources resources(Mapping mapping, const Config& config, int warp_threads);

  /// One run, with blocks' times varying by a few percent.
  double run_us(const Family& family, ShapeView shape, const Config& config, Random& random) const;

  /// The bytes of all of a shape's arrays; 0 for a family that only formulas describe.
  [[nodiscard]] static double footprint_bytes(const Family& family, ShapeView shape);

 private:
  Device device_;
  double flops_per_us_ = 0;
  double bytes_per_us_ = 0;
};

}  // namespace wavetune::detail
