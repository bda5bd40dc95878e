// Device data, and graph replay, for the tests of the built-in kernels.
#pragma once

#include "cuda/cuda_measurer.hpp"
#include "cuda/test_data.hpp"
#include "gpu/gpu_test.hpp"

namespace wavetune::test {

/// For reference kernels.
inline const std::string kWiden = R"(
__device__ double widen(unsigned short bits, bool half) {
  float value = __uint_as_float(unsigned(bits) << 16);
  if (half) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
})";

inline detail::DeviceMemory random_array(std::int64_t elements, DataType type) {
  static detail::RandomFill fill;
  detail::DeviceMemory memory(elements * detail::element_bytes(type));
  fill(memory.data(), type, elements);
  return memory;
}

template <typename T>
detail::DeviceMemory uploaded(const std::vector<T>& values) {
  detail::DeviceMemory memory(std::ssize(values) * std::int64_t{sizeof(T)});
  detail::check(detail::driver().upload(memory.data(), values.data(), memory.bytes()), "uploading");
  return memory;
}

inline std::vector<std::uint16_t> bits_of(const detail::DeviceMemory& memory) {
  std::vector<std::uint16_t> bits(memory.bytes() / 2);
  detail::check(detail::driver().download(bits.data(), memory.data(), memory.bytes()), "running");
  return bits;
}

inline void poison_now(const detail::DeviceMemory& memory) {
  detail::poison(memory.data(), memory.bytes());
  detail::check(detail::driver().synchronize(), "poisoning");
}

/// What a kernel adds to the counter that is its last argument, once all earlier work has ended.
template <typename... Arguments>
std::uint64_t count_with(const CompiledKernel& kernel, const Arguments&... arguments) {
  using detail::check;
  const detail::Driver& api = detail::driver();
  static const detail::DeviceMemory kCounter(8);
  check(api.synchronize(), "running the kernel under test");
  check(api.set_bytes(kCounter.data(), 0, 8), "clearing");
  kernel.launch({static_cast<unsigned>(kernel.wave_blocks())}, nullptr, arguments...,
                kCounter.data());
  std::uint64_t count = 0;
  check(api.download(&count, kCounter.data(), 8), "checking");
  return count;
}

/// Captures what `work` starts on a new stream. The result replays it and waits.
inline std::function<void()> captured(const std::function<void(Stream)>& work) {
  using detail::check;
  const detail::SharedLibrary& library = detail::driver().library;
  int (*create_stream)(Stream*, unsigned) = library["cuStreamCreate"];
  int (*begin_capture)(Stream, int) = library["cuStreamBeginCapture_v2"];
  int (*end_capture)(Stream, void**) = library["cuStreamEndCapture"];
  int (*instantiate)(void**, void*, unsigned long long) = library["cuGraphInstantiateWithFlags"];
  int (*launch_graph)(void*, Stream) = library["cuGraphLaunch"];
  Stream stream = nullptr;
  void* graph = nullptr;
  void* runnable = nullptr;
  check(create_stream(&stream, 1), "creating a stream");
  check(begin_capture(stream, 0), "capturing");
  work(stream);
  check(end_capture(stream, &graph), "capturing");
  check(instantiate(&runnable, graph, 0), "instantiating");
  return [=] {
    check(launch_graph(runnable, stream), "replaying");
    check(detail::driver().synchronize(), "replaying");
  };
}

/// The tuner's own check, on all of a kernel's configs.
inline void expect_all_admitted(const CudaKernel& kernel) {
  detail::CudaMeasurer measurer(kernel, true, 1 << 30);
  const auto outcomes =
      measurer.prepare(detail::indices(kernel.configs.size()), [](std::size_t) { return true; });
  EXPECT_EQ(outcomes.size(), kernel.configs.size());
  for (const detail::ConfigStatus& outcome : outcomes) {
    EXPECT_EQ(outcome.failure.reason, "") << to_string(kernel.configs[outcome.config]);
  }
}

}  // namespace wavetune::test
