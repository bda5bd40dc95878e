#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "wavetune/cuda_kernel.hpp"
#include "wavetune/fit_options.hpp"
#include "wavetune/selector.hpp"

namespace wavetune {

struct Progress {
  /// "compiling", "measuring" or "scoring".
  std::string_view stage;
  /// Of the whole run, from 0 to 1.
  double done = 0;
  double seconds_left = 0;
};

struct TuneOptions : FitOptions {
  /// For everything, compiling included.
  double budget_s = 60;
  /// For Model::bilinear: I, the grids sampled in each wave.
  int intervals = 3;

  /// Whether weights come from device memory at each launch, as in a model, or may stay in L2.
  bool cold_weights = true;
  /// Shapes whose buffers need more GPU memory are not profiled.
  std::int64_t memory_limit_bytes = std::int64_t{6} << 30;

  /// Earlier measurements of the same kernel on the same GPU are built on, unless this is set.
  bool fresh = false;
  /// If not empty, the measurements are also written here, as a recording.
  std::filesystem::path recording;
  std::uint64_t seed = 0;
  std::function<void(const Progress&)> progress;
};

struct DroppedConfig {
  Config config;
  std::string reason;
};

struct TuneResult {
  Selector selector;
  /// Those that do not fit the GPU, do not compile or give a wrong result.
  std::vector<DroppedConfig> dropped;
  /// What the caller should know, such as that the budget ran out before all configs were compiled.
  std::vector<std::string> warnings;
  /// Shapes measured in this run, and taken over from earlier ones.
  std::size_t new_shapes = 0;
  std::size_t reused_shapes = 0;
  double elapsed_s = 0;
};

/// Profiles the kernel on the current GPU and fits a table. Throws InputError for a bad description
/// or option, and Error if there is no GPU, no NVRTC or no config that works.
TuneResult tune(const CudaKernel& kernel, const TuneOptions& options = {});

}  // namespace wavetune
