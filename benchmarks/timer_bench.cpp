// How far the timers can be trusted on a short kernel. Prints CSV.
#include <fmt/core.h>

#include <algorithm>

#include "cuda/driver.hpp"
#include "cuda/test_data.hpp"
#include "cuda/timer.hpp"
#include "ops/gemm/launch.hpp"

namespace wavetune::benchmarks {
namespace {

using namespace detail;

constexpr int kCopies = 64;

/// Spins for a time by the GPU's own clock: a kernel whose length, past its start-up, is known.
constexpr const char* kSpin = R"(
extern "C" __global__ void spin(unsigned long long nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds);
})";

void run() {
  const Device device = current_device();
  const CompiledKernel spin({.source = kSpin, .entry = "spin", .threads = 1});
  const GemmVariant variant{
      .block_m = 16, .block_n = 64, .block_k = 128, .num_stages = 8, .swap_ab = 1};
  const CompiledKernel gemm(variant.program(device, DataType::bf16));
  constexpr std::int64_t kM = 16;
  constexpr std::int64_t kN = 6400;
  constexpr std::int64_t kK = 2304;
  TestData data(true, device.l2_bytes, std::int64_t{4} << 30);
  data.bind({{Buffer::Role::input, DataType::bf16, kM * kK},
             {Buffer::Role::weights, DataType::bf16, kN * kK},
             {Buffer::Role::output, DataType::bf16, kM * kN}});
  const std::vector<Call> products(kCopies, [&](Stream stream) {
    const auto buffers = data.next();
    launch_gemm(gemm, variant, {buffers[0], buffers[1], buffers[2], kM, kN, kK}, stream);
  });
  const std::vector<Call> spins{[&](Stream stream) { spin.launch({}, stream, 10'240ULL); },
                                [&](Stream stream) { spin.launch({}, stream, 20'480ULL); }};

  fmt::print("timer,runs,gemm_us,deviation_percent,reading_of_10240ns_more_us\n");
  Random random(1);
  for (const auto& make :
       {make_cupti_timer, make_event_timer, +[] { return make_chain_timer(); }}) {
    const std::unique_ptr<Timer> timer = make();
    if (!timer) continue;
    for (const int runs : {1, 5, 15}) {
      const std::vector<double> times_us = interleaved_us(*timer, products, runs, random);
      const double middle_us = median(times_us);
      double squares = 0;
      for (const double time_us : times_us) squares += std::pow(time_us / middle_us - 1, 2);
      const std::vector<double> spun_us = interleaved_us(*timer, spins, runs, random);
      fmt::print("{},{},{:.2f},{:.2f},{:.2f}\n", timer->name(), runs, middle_us,
                 100 * std::sqrt(squares / kCopies), spun_us[1] - spun_us[0]);
    }
  }
}

}  // namespace
}  // namespace wavetune::benchmarks

int main() {
  try {
    wavetune::benchmarks::run();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "timer_bench: %s\n", error.what());
    return 1;
  }
}
