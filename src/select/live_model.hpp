// The wave model of a kernel that has no family. See docs/method.md.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace wavetune::detail {

/// What is known of one call before it runs.
struct LiveCall {
  /// The bytes of all its tensors. Then, for each argument, an integer's value or a tensor's
  /// elements.
  std::vector<std::int64_t> sizes;
  /// Each config's grid size; 0 for one that may not run the call.
  std::vector<std::int64_t> blocks;

  [[nodiscard]] bool allows(std::size_t config) const {
    return config < blocks.size() && blocks[config] > 0;
  }
};

/// One factor of a block's work: a size to some power. With `alignment`, e to that power where the
/// size is no multiple of 16.
struct WorkFactor {
  std::size_t size = 0;
  bool alignment = false;
  double power = 0;

  /// The logarithm of what is raised to the power.
  [[nodiscard]] double log_base(const LiveCall& call) const;
};

/// What takes time: the launch, the bytes, the waves, and the work of the blocks on an average SM,
/// on the busiest SM, and in one slot of an SM.
using LiveTerms = std::array<double, 6>;
constexpr std::size_t kFirstWorkTerm = 3;

LiveTerms live_terms(double bytes, double blocks, double work, int sms, int resident);

/// The base-2 logarithms of a call's bytes, blocks and work for a block.
using Place = std::array<double, 3>;

/// A config's timings at similar sizes.
struct Bucket {
  Place place{};
  /// Their median's logarithm, less that of the curve.
  double excess = 0;
  int timings = 0;
};

struct LiveCurve {
  /// Blocks that one SM holds at once.
  int resident = 1;
  /// The logarithm of this config's factor in a block's work.
  double log_scale = 0;
  LiveTerms us{};
  /// None if the config was never timed.
  std::vector<Bucket> buckets;
};

struct Estimate {
  double log_us = 0;
  /// Its standard deviation.
  double doubt = 0;

  /// Picks go by this, so that a config does not win far from where it was timed.
  [[nodiscard]] double cautious() const { return log_us + doubt / 2; }
};

struct LiveModel {
  int sms = 1;
  std::vector<WorkFactor> factors;
  /// -1 where the blocks share a total of work, and 0 where the sizes alone give each its work.
  double grid_power = 0;
  /// Standard deviations, in logarithms: of one timing, and of the buckets about the curves.
  double noise = 0;
  double misfit = 0;
  /// One for each config.
  std::vector<LiveCurve> curves;

  [[nodiscard]] double log_work(const LiveCall& call) const;
  [[nodiscard]] LiveTerms terms(const LiveCall& call, std::size_t config) const;
  [[nodiscard]] Place place(const LiveCall& call, std::size_t config) const;
  /// The curve, corrected by the nearest buckets. Nothing for a config that was never timed, or
  /// that the call does not allow.
  [[nodiscard]] std::optional<Estimate> estimate(const LiveCall& call, std::size_t config) const;
};

}  // namespace wavetune::detail
