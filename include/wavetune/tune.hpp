#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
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

  /// A config is dropped if one launch, or its compile, takes longer. The wait is not charged to
  /// the budget.
  double kernel_timeout_s = 10;
  double compile_timeout_s = 120;

  /// For grouped_gemm: the standard deviation of the logarithm of the experts' popularity, from 0
  /// (even) to 10. If not set, each shape draws one from 0.1 to 1.
  std::optional<double> routing_skew;
};

struct DroppedConfig {
  Config config;
  std::string reason;
};

struct TuneResult {
  Selector selector;
  /// Those that do not fit the GPU, do not compile, give a wrong result, fault or hang.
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
///
/// Call it before the process starts CUDA, if you can. The kernel's functions then run in a forked
/// worker, and a config that faults or hangs costs only itself. Otherwise they run in this process,
/// where a fault throws Error and a hang is reported on standard error; either names the config,
/// which the next run leaves out.
TuneResult tune(const CudaKernel& kernel, const TuneOptions& options = {});

}  // namespace wavetune
