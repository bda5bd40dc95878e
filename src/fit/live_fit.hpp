// Fits a LiveModel to calls of which each ran one config.
#pragma once

#include <span>

#include "store/live_file.hpp"

namespace wavetune::detail {

class LiveFit {
 public:
  /// Finds a block's work and the curve that all configs share, and from there each config's own.
  /// The result depends on nothing but the arguments. `timings` must not be empty.
  LiveFit(std::span<const LiveTiming> timings, int sms);

  /// Fits one config's curve and buckets again, which is far quicker.
  void update(std::span<const LiveTiming> timings, std::size_t config);

  [[nodiscard]] const LiveModel& model() const { return model_; }

 private:
  void fit_scale(std::span<const LiveTiming* const> own, std::size_t config);
  void fit_shared_curve(std::span<const LiveTiming* const> sample);
  void estimate_spreads(std::span<const LiveTiming> timings);

  LiveModel model_;
  LiveTerms shared_us_{};
  /// How many more blocks each config has than is usual, as a logarithm.
  std::vector<double> log_fineness_;
};

}  // namespace wavetune::detail
