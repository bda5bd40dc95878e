// Tunes a kernel with bad configs, in a process of its own, and prints what became of them.
//
//   faulty_kernel worker|inside|chained FLAW:FROM...   a bad config for each: its Flaw, from this
//                                                      count on
//   faulty_kernel crowded|long

#include <fmt/core.h>

#include <fstream>

#include "base/numbers.hpp"
#include "cuda/driver.hpp"
#include "cuda/isolation.hpp"
#include "cuda/memory.hpp"
#include "faults/flaw.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using Role = Buffer::Role;

constexpr std::int64_t kMiB = 1 << 20;

constexpr const char* kSource = R"(
  #if STALLS
  constexpr int slow(int seed) {
    for (int i = 0; i < 20000; ++i) seed = (seed * 31 + i) % 1000003;
    return seed;
  }
  #define TEN(x) x x x x x x x x x x
  TEN(TEN(TEN(TEN(TEN(static_assert(slow(1) >= 0);)))))
  #endif

  __device__ unsigned long long now_ns() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
  }

  extern "C" __global__ void faulty(int flaw, float* x, float* y, long long count) {
    const long long i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = 2 * x[i];
    if (i != 0) return;
    if (flaw == 1) y[1LL << 45] = 0;
    for (const auto start_ns = now_ns(); flaw == 2 && now_ns() - start_ns < 20000000000ULL;) {
    }
    if (flaw == 4) x[0] += 1;
  })";

CudaKernel faulty_kernel(std::span<char*> flaws) {
  CudaKernel kernel;
  kernel.name = "faulty";
  kernel.family = Family::custom({{"count", 1, 1 << 22}}, "cdiv(count, threads)", "1");
  for (const int threads : {64, 128, 256, 512}) {
    kernel.configs.push_back({{"threads", threads}, {"flaw", 0}, {"from", 0}});
  }
  for (const std::string_view flaw : flaws) {
    kernel.configs.push_back({{"threads", 1024},
                              {"flaw", flaw[0] - '0'},
                              {"from", std::stoll(std::string(flaw.substr(2)))}});
  }
  kernel.program = [](const Config& config) {
    const bool stalls = static_cast<Flaw>(config.at("flaw")) == Flaw::stalls_compiler;
    return Program{.source = kSource,
                   .entry = "faulty",
                   .defines = {{"STALLS", stalls ? "1" : "0"}},
                   .threads = static_cast<int>(config.at("threads"))};
  };
  kernel.buffers = [](const Shape& shape) {
    return std::vector<Buffer>{{Role::input, DataType::fp32, shape[0]},
                               {Role::output, DataType::fp32, shape[0]}};
  };
  kernel.launch = [](const Launch& call) {
    const std::int64_t count = call.shape[0];
    const auto flaw =
        static_cast<Flaw>(count >= call.config.at("from") ? call.config.at("flaw") : 0);
    if (flaw == Flaw::aborts_host) std::_Exit(9);
    call.kernel.launch({static_cast<unsigned>(ceil_div(count, call.config.at("threads")))},
                       call.stream, flaw, call.buffers[0], call.buffers[1], count);
  };
  kernel.reference = [](const Shape& shape, HostBuffers& data) {
    for (std::int64_t i = 0; i < shape[0]; ++i) data[1][i] = 2 * data[0][i];
  };
  kernel.check_shapes = {{1000}};
  return kernel;
}

void tune_and_print(const CudaKernel& kernel) {
  TuneOptions options;
  options.budget_s = 30;
  options.kernel_timeout_s = 1;
  options.compile_timeout_s = 3;
  // The paper's plan ends by itself, so a slow machine needs no other budget.
  options.model = Model::bilinear;
  options.waves = 2;
  options.loop_anchors = {1};
  const TuneResult result = tune(kernel, options);
  for (const DroppedConfig& entry : result.dropped) {
    fmt::print("dropped [{}]: {}\n", to_string(entry.config), entry.reason);
  }
  for (const Config& config : result.selector.configs()) {
    fmt::print("kept [{}]\n", to_string(config));
  }
  fmt::print("reused {} shapes\n", result.reused_shapes);
}

std::int64_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(driver().memory_info(&free, &total), "reading the free memory");
  return static_cast<std::int64_t>(free);
}

std::unique_ptr<Measurer> ready_measurer(const CudaKernel& kernel) {
  ensure_context();
  std::unique_ptr<Measurer> measurer = supervised_measurer(kernel, {}, false);
  measurer->prepare(indices(kernel.configs.size()), [](std::size_t) { return true; });
  return measurer;
}

/// A neighbour leaves 600 MiB. Each shape takes its count in MiB, odd and even ones from two pools.
void measure_in_a_crowd(CudaKernel kernel) {
  kernel.check_shapes = {{1}};
  kernel.buffers = [usual = kernel.buffers](const Shape& shape) {
    std::vector<Buffer> buffers = usual(shape);
    buffers.push_back(
        {Role::input, shape[0] % 2 == 0 ? DataType::bf16 : DataType::fp16, shape[0] * kMiB / 2});
    return buffers;
  };
  const std::unique_ptr<Measurer> measurer = ready_measurer(kernel);
  const DeviceMemory neighbour(free_bytes() - 600 * kMiB);
  for (const std::int64_t count : {400, 401, 900, 402}) {
    const double latency_us = measurer->measure({count}, std::array<std::size_t, 1>{0}, 1).front();
    fmt::print("{} {}\n", count, latency_us < kSkipped ? "ran" : "skipped");
  }
  for (const std::string& note : measurer->notes()) fmt::print("{}\n", note);
}

/// Prints how much more of the GPU's and the host's memory is held after many shapes than after
/// few.
void measure_for_long(const CudaKernel& kernel) {
  const std::unique_ptr<Measurer> measurer = ready_measurer(kernel);
  Random random(1);
  const auto held_after = [&](int shapes) {
    measurer->measure({1 << 22}, indices(4), 1);
    for (int i = 0; i < shapes; ++i) {
      measurer->measure({1 + static_cast<std::int64_t>(random.below(1 << 22))}, indices(4), 3);
    }
    std::int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return std::pair{-free_bytes(), pages * 4096};
  };
  const auto [gpu_before, host_before] = held_after(300);
  const auto [gpu_after, host_after] = held_after(3000);
  fmt::print("{} {}\n", gpu_after - gpu_before, host_after - host_before);
}

}  // namespace
}  // namespace wavetune::test

int main(int count, char** words) {
  using namespace wavetune::test;
  try {
    const std::string_view mode = words[1];
    wavetune::CudaKernel kernel = faulty_kernel(std::span(words, count).subspan(2));
    kernel.chained = mode == "chained";
    if (mode == "crowded") {
      measure_in_a_crowd(kernel);
    } else if (mode == "long") {
      measure_for_long(kernel);
    } else {
      if (mode == "inside") ensure_context();
      tune_and_print(kernel);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
