// The config for a shape when there is no table, and the baseline that tables are measured against.
#pragma once

#include <vector>

#include "ops/gemm/variant.hpp"

namespace wavetune::detail {

/// DeepGEMM's SM90 rule: of its tiles and clusters, the one with the fewest modelled cycles of L1
/// and L2 traffic, with the most stages that fit.
class DefaultRule {
 public:
  explicit DefaultRule(const Device& device);

  /// Every variant that the rule can give.
  [[nodiscard]] const std::vector<GemmVariant>& variants() const { return variants_; }

  /// An index into `variants`.
  [[nodiscard]] std::size_t pick(std::int64_t m, std::int64_t n, std::int64_t k) const;

 private:
  double sms_;
  std::vector<GemmVariant> variants_;
};

}  // namespace wavetune::detail
