#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/gemm/variant.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

constexpr double kL1BytesPerSmCycle = 128;
constexpr double kL2BytesPerSmCycle = 64;
constexpr double kL2BytesPerCycle = 6153;

std::size_t fewest_cycles(std::span<const GemmVariant> variants, double sms, double bytes,
                          PointView point) {
  const std::int64_t m = point[0];
  const std::int64_t n = point[1];
  const std::int64_t k = point[2];
  const double rows = std::max(static_cast<double>(m), 1.0);
  const double depth_bytes = static_cast<double>(k) * bytes;
  std::size_t best = 0;
  double fewest = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < variants.size(); ++i) {
    const GemmVariant& variant = variants[i];
    if (variant.block_m < 64 && m > variant.block_m) continue;
    const double bm = variant.block_m;
    const double bn = variant.block_n;
    const double blocks = std::ceil(rows / bm) * std::ceil(static_cast<double>(n) / bn);
    const double waves = std::ceil(blocks / sms);
    if (waves == 1 && variant.cluster_m * variant.cluster_n > 1) continue;

    const double out_bytes = bm * bn * 2;
    const double l2 = depth_bytes * (bm / variant.cluster_n + bn / variant.cluster_m) + out_bytes;
    const double l1 = depth_bytes * (bm + bn + std::max(64.0, bm) + bn) + 2 * out_bytes;
    const double busy_cycles =
        std::max(l2 * blocks / std::min(kL2BytesPerSmCycle * sms, kL2BytesPerCycle),
                 l1 * blocks / (kL1BytesPerSmCycle * sms));
    const double cycles = busy_cycles / (blocks / (waves * sms));
    if (cycles < fewest) {
      fewest = cycles;
      best = i;
    }
  }
  return best;
}

}  // namespace

DefaultRule gemm_rule(const Target& target) {
  const bool fp8 = target.type == DataType::fp8;
  std::vector<GemmVariant> variants;
  for (const auto& [cluster_m, cluster_n] : {std::pair{1, 1}, {1, 2}, {2, 1}}) {
    for (const int block_m : {16, 32, 64, 128, 256}) {
      for (int block_n = 16; block_n <= (block_m > 128 ? 128 : 256); block_n += 16) {
        const GemmVariant tile{.block_m = block_m,
                               .block_n = block_n,
                               .block_k = fp8 ? 128 : 64,
                               .cluster_m = cluster_m,
                               .cluster_n = cluster_n,
                               .fp8 = fp8};
        if (const auto variant = tile.with_most_stages(target.device)) variants.push_back(*variant);
      }
    }
  }
  return {configs_of(variants), [=](PointView point) {
            return fewest_cycles(variants, target.device.sms, element_bytes(target.type), point);
          }};
}

}  // namespace wavetune::detail
