// Measured latencies by shape and config.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/device.hpp"
#include "wavetune/config.hpp"
#include "wavetune/family.hpp"

namespace wavetune::detail {

struct Timing {
  std::uint32_t config = 0;
  /// Infinite if the config failed on the shape.
  float latency_us = 0;

  [[nodiscard]] bool failed() const { return std::isinf(latency_us); }
};

/// One shape and what was measured on it.
struct Trial {
  Shape shape;
  /// By config, each at most once.
  std::vector<Timing> timings;

  [[nodiscard]] std::optional<Timing> find(std::size_t config) const;
  /// Nothing if every config failed.
  [[nodiscard]] std::optional<Timing> best() const;
};

struct Recording {
  Family family;
  std::vector<Config> configs;
  /// One for each config.
  std::vector<Resources> resources;
  /// No two have the same shape.
  std::vector<Trial> trials;

  [[nodiscard]] std::size_t rows() const;
  [[nodiscard]] std::vector<Shape> shapes() const;
  /// For each config, the number of shapes that it was tried on.
  [[nodiscard]] std::vector<std::size_t> tries() const;

  /// With only the trials whose index `keep` accepts.
  [[nodiscard]] Recording with_trials(const std::function<bool(std::size_t)>& keep) const;
  /// With exactly these configs, in this order, and only the trials that timed any of them.
  [[nodiscard]] Recording with_configs(std::span<const Config> wanted) const;
};

/// The rows that have the same values in the columns that are given and not chosen.
struct GivenPart {
  Config given;
  Recording recording;
};

/// Takes the parameters `given` out of the configs. The part with the most shapes comes first.
std::vector<GivenPart> split_by_given(Recording recording, std::span<const std::string> given);

/// For each of `configs`, its index in `among`.
std::vector<std::optional<std::size_t>> match_configs(std::span<const Config> configs,
                                                      std::span<const Config> among);

/// Collects rows in any order. Repeats of a shape and config are combined by their median.
class RecordingBuilder {
 public:
  explicit RecordingBuilder(Family family);

  /// The config's index, which is new unless an equal config was added before.
  std::size_t add_config(const Config& config, const Resources& resources);
  void add(const Shape& shape, std::size_t config, double latency_us);

  [[nodiscard]] const Family& family() const { return recording_.family; }
  [[nodiscard]] const std::vector<Config>& configs() const { return recording_.configs; }
  [[nodiscard]] bool has_shape(const Shape& shape) const { return trial_of_.contains(shape); }
  [[nodiscard]] std::size_t shape_count() const { return trial_of_.size(); }

  [[nodiscard]] Recording build() const;

 private:
  Recording recording_;
  std::map<Shape, std::size_t> trial_of_;
  std::map<std::vector<Config::Entry>, std::size_t> config_of_;
  std::size_t last_trial_ = 0;
};

}  // namespace wavetune::detail
