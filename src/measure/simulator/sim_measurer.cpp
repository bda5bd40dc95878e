#include "measure/simulator/sim_measurer.hpp"

#include "base/fail.hpp"
#include "tune/journal.hpp"

namespace wavetune::detail {
namespace {

constexpr int kMostRegisters = 255;
/// One config's share of a parallel compile.
constexpr double kCompileS = 0.03;
constexpr double kLoadS = 0.003;
/// As on a real GPU.
constexpr Costs kChainCosts{100e-6};
constexpr double kTimerNoise = 0.01;
/// Change it with the simulator's behaviour, so that old journals are not built on.
constexpr const char* kSimulatorVersion = "simulator-1";

std::vector<Config> plain_space(const FamilyDescriptor& family) {
  if (family.mapping == Mapping::formulas)
    reject("the simulator has no kernel for a {} family", family.name);
  const bool attention = family.mapping == Mapping::attention;
  std::vector<Config> configs;
  for (const int m : {16, 32, 64, 128, 256}) {
    for (const int n : {32, 64, 128, 256}) {
      for (const int k : attention ? std::vector{0} : std::vector{32, 64, 128}) {
        for (const int warps : m* n < 64 * 128 ? std::vector{4} : std::vector{4, 8}) {
          for (const int stages : {2, 3, 4}) {
            Config& config = configs.emplace_back(Config{{"block_m", m}, {"block_n", n}});
            if (!attention) config.set("block_k", k);
            config.set("num_warps", warps);
            config.set("num_stages", stages);
          }
        }
      }
    }
  }
  return configs;
}

}  // namespace

SimMeasurer::SimMeasurer(const Family& family, std::string_view device,
                         std::int64_t memory_limit_bytes)
    : real_time_(std::in_place),
      gpu_(device),
      subject_{family,
               gpu_.device(),
               {fmt::format("simulated_{}", family_name(family.kind)), kSimulatorVersion, "none",
                "cold", "simulated"},
               plain_space(descriptor_of(family))},
      memory_limit_bytes_(memory_limit_bytes) {
  for (const Config& config : subject_.configs)
    kernels_.push_back(gpu_.plain_kernel(descriptor_of(family).mapping, config));
}

SimMeasurer::SimMeasurer(const CudaKernel& kernel, std::string_view device,
                         std::int64_t memory_limit_bytes)
    : gpu_(device),
      subject_{kernel.family,
               gpu_.device(),
               {"simulated_" + kernel.name, "", "none", "cold", "simulated"},
               kernel.configs},
      costs_(kernel.chained ? kChainCosts : Costs()),
      memory_limit_bytes_(memory_limit_bytes) {
  for (const Config& config : subject_.configs)
    kernels_.push_back(gpu_.kernel_like(kernel.program(config), config));
}

std::vector<ConfigStatus> SimMeasurer::prepare(std::span<const std::size_t> configs,
                                               const KeepGoing& keep_going) {
  const Device& device = gpu_.device();
  // What an earlier run has measured, it has compiled.
  const auto tries = Journal(subject_, false).recording(indices(kernels_.size())).tries();
  std::vector<ConfigStatus> outcomes;
  std::size_t usable = 0;
  for (const std::size_t config : configs) {
    const Resources resources = kernels_[config].resources;
    ConfigStatus& outcome = outcomes.emplace_back(ConfigStatus{config, resources, {}});
    if (resources.shared_bytes > device.shared_bytes_per_block) {
      outcome.failure = {
          Failure::Kind::does_not_fit,
          fmt::format("does not fit: {} bytes of shared memory, where a block has {}",
                      resources.shared_bytes, device.shared_bytes_per_block)};
    } else if (resources.registers > kMostRegisters) {
      outcome.failure = {Failure::Kind::does_not_fit,
                         fmt::format("does not fit: {} registers, where a thread has {}",
                                     resources.registers, kMostRegisters)};
    } else {
      simulated_s_ += tries[config] > 0 ? kLoadS : kCompileS;
      if (!keep_going(++usable)) break;
    }
  }
  return outcomes;
}

bool SimMeasurer::fits(const Shape& shape) const {
  return SimulatedGpu::footprint_bytes(subject_.family, shape) <=
         static_cast<double>(memory_limit_bytes_);
}

std::vector<double> SimMeasurer::measure(const Shape& shape, std::span<const std::size_t> configs,
                                         int repeats) {
  std::vector<double> latencies_us;
  for (const std::size_t config : configs) {
    const double latency_us = gpu_.run_us(subject_.family, shape, kernels_[config], random_);
    simulated_s_ += costs().run_s(latency_us) * repeats;
    latencies_us.push_back(latency_us *
                           std::exp(kTimerNoise * random_.normal() / std::sqrt(repeats)));
  }
  return latencies_us;
}

}  // namespace wavetune::detail
