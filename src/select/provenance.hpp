#pragma once

#include <string>

namespace wavetune::detail {

/// What was measured, and how. A field is empty when that is not known, as for a plain recording.
struct Provenance {
  std::string kernel;
  std::string kernel_fingerprint;
  std::string compiler;
  /// "cold" or "warm": whether weights came from device memory or could stay in L2.
  std::string cache_policy;
  /// "chains", "cupti", "events" or "simulated".
  std::string timer;

  bool operator==(const Provenance&) const = default;
};

/// The `timer` of a kernel that is timed back to back in a graph.
constexpr const char* kChainTimer = "chains";

}  // namespace wavetune::detail
