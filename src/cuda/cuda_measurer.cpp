#include "cuda/cuda_measurer.hpp"

#include <algorithm>
#include <limits>
#include <map>

#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "select/fail.hpp"
#include "select/shapes.hpp"
#include "store/fingerprint.hpp"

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

/// A fault in a kernel ruins the context, so no later result could be trusted.
void require_healthy_context(const Config& last_run) {
  check(driver().synchronize(), fmt::format("running the config [{}]", to_string(last_run)));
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

CudaMeasurer::CudaMeasurer(CudaKernel kernel, bool cold_weights, std::int64_t memory_limit_bytes)
    : kernel_(validated(std::move(kernel))),
      subject_{kernel_.family, current_device(), {}, kernel_.configs},
      data_(cold_weights, subject_.device.l2_bytes, usable_bytes(memory_limit_bytes)),
      timer_(make_timer()),
      compiled_(kernel_.configs.size()) {
  subject_.provenance = {kernel_.name, kernel_fingerprint(kernel_), compiler_version(),
                         cold_weights ? "cold" : "warm", timer_->name()};
}

std::vector<Readiness> CudaMeasurer::prepare(std::span<const std::size_t> configs,
                                             const KeepGoing& keep_going) {
  std::vector<Readiness> outcomes;
  std::vector<Program> programs;
  std::vector<std::vector<std::size_t>> users;
  std::map<std::string, std::size_t> index_of_code;
  for (const std::size_t config : configs) {
    Program program = kernel_.program(kernel_.configs[config]);
    if (std::string reason = misfit(program, subject_.device); !reason.empty()) {
      outcomes.push_back({config, {}, std::move(reason)});
      continue;
    }
    const auto [code, is_new] = index_of_code.emplace(code_fingerprint(program), programs.size());
    if (is_new) {
      programs.push_back(std::move(program));
      users.emplace_back();
    }
    users[code->second].push_back(config);
  }

  compile_in_parallel(
      programs, subject_.device.architecture, [&](std::size_t program, const std::string& error) {
        // Made here, the reference runs while the workers compile.
        if (!checker_) checker_.emplace(kernel_);
        for (const std::size_t config : users[program]) {
          outcomes.push_back(error.empty() ? admit(config) : Readiness{config, {}, error});
        }
        return keep_going(
            std::ranges::count_if(outcomes, &std::string::empty, &Readiness::failure));
      });
  return outcomes;
}

Readiness CudaMeasurer::admit(std::size_t config) {
  Readiness outcome{config, {}, {}};
  try {
    const CompiledKernel compiled(kernel_.program(kernel_.configs[config]));
    outcome.resources = {compiled.registers(), compiled.shared_bytes(), compiled.wave_blocks()};
    outcome.failure = checker_->first_mistake(compiled, kernel_.configs[config]);
    if (outcome.failure.empty()) compiled_[config] = compiled;
  } catch (const Error& error) {
    require_healthy_context(kernel_.configs[config]);
    outcome.failure = error.what();
  }
  return outcome;
}

bool CudaMeasurer::fits(const Shape& shape) const { return data_.fits(kernel_.buffers(shape)); }

std::vector<double> CudaMeasurer::measure(const Shape& shape, std::span<const std::size_t> configs,
                                          int repeats) {
  return measure_beside(shape, configs, {}, repeats);
}

std::vector<double> CudaMeasurer::measure_beside(const Shape& shape,
                                                 std::span<const std::size_t> configs,
                                                 std::span<const Peer> peers, int repeats) {
  data_.bind(kernel_.buffers(shape));
  std::vector<Call> calls;
  std::vector<bool> refused(configs.size() + peers.size(), false);
  for (const std::size_t config : configs) {
    calls.emplace_back([&, config, position = calls.size()] {
      try {
        kernel_.launch(
            {compiled_[config].value(), kernel_.configs[config], shape, data_.next(), nullptr});
      } catch (const Error&) {
        refused[position] = true;  // A fault on the GPU instead makes the timer throw.
      }
    });
  }
  for (const Peer& peer : peers) calls.emplace_back([&] { peer(shape, data_.next()); });

  std::vector<double> times_us = interleaved_us(*timer_, calls, repeats, random_);
  for (std::size_t i = 0; i < times_us.size(); ++i) {
    if (refused[i] || times_us[i] <= 0) times_us[i] = std::numeric_limits<double>::infinity();
  }
  return times_us;
}

double CudaMeasurer::clock_s() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace wavetune::detail
