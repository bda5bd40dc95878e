#include "cuda/cuda_measurer.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "base/fail.hpp"
#include "base/fingerprint.hpp"
#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "family/shapes.hpp"

namespace wavetune::detail {
namespace {

constexpr int kMostThreads = 1024;

CudaKernel validated(CudaKernel kernel) {
  const auto require = [&](bool present, const char* part) {
    if (!present) reject("the kernel \"{}\" has no {}", kernel.name, part);
  };
  require(!kernel.configs.empty(), "configs");
  require(kernel.program != nullptr, "program");
  require(kernel.buffers != nullptr, "buffers");
  require(kernel.launch != nullptr, "launch");
  require(kernel.reference != nullptr, "reference");
  require(!kernel.check_shapes.empty(), "check_shapes");
  validate_family(kernel.family);
  for (const Shape& shape : kernel.check_shapes) validate_shape(kernel.family, shape);
  return kernel;
}

/// Most of what is free, so that a GPU that is partly in use still serves.
std::int64_t usable_bytes(std::int64_t limit_bytes) {
  std::size_t free = 0;
  std::size_t total = 0;
  check(driver().memory_info(&free, &total), "reading the GPU's free memory");
  return std::min(limit_bytes, static_cast<std::int64_t>(free / 4 * 3));
}

/// Why the program cannot run here, as far as that shows without compiling it.
std::string misfit(const Program& program, const Device& device) {
  if (program.threads < 1 || program.threads > kMostThreads) {
    return fmt::format("does not fit: {} threads, where a block has 1 to {}", program.threads,
                       kMostThreads);
  }
  if (program.shared_bytes > device.shared_bytes_per_block) {
    return fmt::format("does not fit: {} bytes of shared memory, where a block has {}",
                       program.shared_bytes, device.shared_bytes_per_block);
  }
  return {};
}

}  // namespace

std::string kernel_fingerprint(const CudaKernel& kernel) {
  Fingerprint fingerprint;
  for (const Config& config : kernel.configs) {
    const Program program = kernel.program(config);
    fingerprint.add(to_string(config)).add(code_fingerprint(program));
    fingerprint.add(fmt::format("{} {} {} {}", program.entry, program.threads, program.shared_bytes,
                                program.cluster_blocks));
  }
  return fingerprint.text();
}

CudaMeasurer::CudaMeasurer(CudaKernel kernel, bool cold_weights, std::int64_t memory_limit_bytes,
                           double compile_timeout_s, const ChainLength& chains)
    : kernel_(validated(std::move(kernel))),
      subject_{kernel_.family, current_device(), {}, kernel_.configs},
      cold_weights_(cold_weights),
      limit_bytes_(usable_bytes(memory_limit_bytes)),
      compile_timeout_s_(compile_timeout_s),
      data_(cold_weights, subject_.device.l2_bytes, limit_bytes_),
      timer_(kernel_.chained ? make_chain_timer(chains) : make_timer()),
      compiled_(kernel_.configs.size()) {
  subject_.provenance = {kernel_.name, kernel_fingerprint(kernel_), compiler_version(),
                         cold_weights ? "cold" : "warm", timer_->name()};
}

class CudaMeasurer::LaunchScope {
 public:
  /// The check of a config, or else the calls that are queued from now on.
  LaunchScope(CudaMeasurer& measurer, std::optional<std::size_t> checked) : measurer_(measurer) {
    const std::scoped_lock lock(measurer_.running_mutex_);
    // Counting down keeps these apart from the markers' numbers.
    if (checked) measurer_.checking_ = Running{--measurer_.checks_, *checked};
    measurer_.first_marker_ = measurer_.timer_->marker().launched() + 1;
  }

  LaunchScope(const LaunchScope&) = delete;
  LaunchScope& operator=(const LaunchScope&) = delete;
  ~LaunchScope() {
    const std::scoped_lock lock(measurer_.running_mutex_);
    measurer_.checking_.reset();
    measurer_.queued_.clear();
  }

  /// What follows the last marker.
  void queue(std::optional<std::size_t> config) const {
    const std::scoped_lock lock(measurer_.running_mutex_);
    measurer_.queued_.resize(measurer_.timer_->marker().launched() + 1 - measurer_.first_marker_,
                             config);
  }

 private:
  CudaMeasurer& measurer_;
};

std::optional<Candidates::Running> CudaMeasurer::running() const {
  const std::scoped_lock lock(running_mutex_);
  if (checking_) return checking_;
  const std::uint64_t marker = timer_->marker().reached();
  if (marker < first_marker_ || marker - first_marker_ >= queued_.size()) return std::nullopt;
  const std::optional<std::size_t> config = queued_[marker - first_marker_];
  return config ? std::optional(Running{marker, *config}) : std::nullopt;
}

void CudaMeasurer::require_healthy_context() const {
  const int result = driver().synchronize();
  if (result == 0) return;
  const std::optional<Running> last = running();
  throw Fault(error_text(result), last ? std::optional(last->config) : std::nullopt);
}

void CudaMeasurer::compile(std::span<const Build> builds, const OnCompiled& done) {
  std::vector<Program> programs;
  std::vector<std::vector<std::size_t>> users;
  std::map<std::string, std::size_t> index_of_code;
  for (std::size_t position = 0; position < builds.size(); ++position) {
    Program program = kernel_.program(kernel_.configs[builds[position].first]);
    if (const std::string reason = misfit(program, subject_.device); !reason.empty()) {
      done(position, {}, {Failure::Kind::does_not_fit, reason});
      continue;
    }
    const auto [code, is_new] = index_of_code.emplace(code_fingerprint(program), programs.size());
    if (is_new) {
      programs.push_back(std::move(program));
      users.emplace_back();
    }
    users[code->second].push_back(position);
  }

  const auto finished = [&](std::size_t program, const Failure& compile_failure) {
    bool going = true;
    for (const std::size_t position : users[program]) {
      Resources resources;
      const Failure failure =
          compile_failure ? compile_failure : load(builds[position].first, resources);
      going = done(position, resources, failure);
    }
    return going;
  };
  compile_in_parallel(programs, subject_.device.architecture, finished, compile_timeout_s_);
}

Failure CudaMeasurer::load(std::size_t config, Resources& resources) {
  // Made here, the reference runs while the other programs compile.
  if (!checker_) checker_.emplace(kernel_);
  try {
    const CompiledKernel& kernel =
        compiled_[config].emplace(kernel_.program(kernel_.configs[config]));
    resources = {kernel.registers(), kernel.shared_bytes(), kernel.wave_blocks()};
    return {};
  } catch (const Error& error) {
    return {Failure::Kind::launch_error, error.what()};
  }
}

std::map<std::size_t, Failure> CudaMeasurer::check(std::span<const std::size_t> configs) {
  std::map<std::size_t, Failure> failures;
  for (const std::size_t config : configs) {
    try {
      const std::string mistake = first_mistake(config);
      if (!mistake.empty()) failures[config] = {Failure::Kind::wrong_result, mistake};
    } catch (const Fault&) {
      throw;
    } catch (const Error& error) {
      failures[config] = {Failure::Kind::launch_error, error.what()};
    }
  }
  return failures;
}

std::string CudaMeasurer::first_mistake(std::size_t config) {
  constexpr int kMostBlindRenewals = 3;
  const auto run = [&](std::size_t which) {
    const LaunchScope scope(*this, which);
    try {
      return checker_->first_mistake(compiled_[which].value(), kernel_.configs[which]);
    } catch (const Error&) {
      require_healthy_context();
      throw;
    }
  };
  std::string mistake = run(config);
  // A stray write by an earlier config may have spoilt the inputs. One that was right tells.
  if (!mistake.empty() &&
      (last_right_ ? !run(*last_right_).empty() : blind_renewals_++ < kMostBlindRenewals)) {
    checker_.emplace(kernel_);
    mistake = run(config);
  }
  if (mistake.empty()) last_right_ = config;
  return mistake;
}

Costs CudaMeasurer::costs() const {
  // Two runs take as long as one and its pause. What is left is a chain of short ones.
  return kernel_.chained ? Costs{100e-6} : Costs{};
}

bool CudaMeasurer::fits(const Shape& shape) const { return data_.fits(kernel_.buffers(shape)); }

void CudaMeasurer::bind(const Shape& shape) {
  try {
    data_.bind(kernel_.buffers(shape));
  } catch (const OutOfMemory&) {
    // The pools still hold what earlier shapes needed.
    data_ = TestData(cold_weights_, subject_.device.l2_bytes, limit_bytes_);
    data_.bind(kernel_.buffers(shape));
  }
}

std::vector<double> CudaMeasurer::measure(const Shape& shape, std::span<const std::size_t> configs,
                                          int repeats) {
  return measure_beside(shape, configs, {}, repeats);
}

std::vector<double> CudaMeasurer::measure_beside(const Shape& shape,
                                                 std::span<const std::size_t> configs,
                                                 std::span<const Peer> peers, int repeats) {
  bind(shape);
  const LaunchScope scope(*this, std::nullopt);
  std::vector<Call> calls;
  std::vector<bool> refused(configs.size() + peers.size(), false);
  for (const std::size_t config : configs) {
    calls.emplace_back([&, config, position = calls.size()](Stream stream) {
      scope.queue(config);
      try {
        kernel_.launch(
            {compiled_[config].value(), kernel_.configs[config], shape, data_.next(), stream});
      } catch (const Error&) {
        refused[position] = true;  // A fault on the GPU instead makes the timer throw.
      }
    });
  }
  for (const Peer& peer : peers) {
    // A library may compile for a new shape, and the timer would rest for as long again.
    peer(shape, data_.next(), nullptr);
    calls.emplace_back([&](Stream stream) {
      scope.queue(std::nullopt);
      peer(shape, data_.next(), stream);
    });
  }

  std::vector<double> times_us;
  try {
    times_us = interleaved_us(*timer_, calls, repeats, random_);
  } catch (const Error&) {
    require_healthy_context();
    throw;
  }
  for (std::size_t i = 0; i < times_us.size(); ++i) {
    if (refused[i] || times_us[i] <= 0) times_us[i] = std::numeric_limits<double>::infinity();
  }
  return times_us;
}

}  // namespace wavetune::detail
