// Device data, and graph replay, for the tests of the built-in kernels.
#pragma once

#include "cuda/cuda_measurer.hpp"
#include "cuda/graph.hpp"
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
  return [graph = detail::Graph(detail::CaptureStream(), work)] {
    graph.launch();
    detail::check(detail::driver().synchronize(), "replaying");
  };
}

/// Even a small config then starts under the kernel before it, which is the harder case.
inline CompiledKernel overlapping(Program program) {
  program.overlaps_previous = true;
  return CompiledKernel(program);
}

/// The worst kernel to follow: it lets the next one start at once, and copies only after 300 us.
inline void copy_late(void* to, const void* from, std::int64_t bytes, Stream stream) {
  static const CompiledKernel kCopy({.source = R"(
extern "C" __global__ void copy(short* to, const short* from, long long count) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (int i = 0; i < 300; ++i) __nanosleep(1000);
  for (long long i = blockIdx.x * 128 + threadIdx.x; i < count; i += 8 * 128) to[i] = from[i];
})",
                                     .entry = "copy"});
  kCopy.launch({8}, stream, to, from, bytes / 2);
}

/// `call` must give the bits that it gives alone when the kernel before it writes any one of its
/// inputs late, and must not write its output while that kernel still reads it.
inline void expect_in_order(const std::function<void(Stream)>& call,
                            const std::vector<const detail::DeviceMemory*>& inputs,
                            const detail::DeviceMemory& output) {
  poison_now(output);
  const std::vector<std::uint16_t> poisoned = bits_of(output);
  call(nullptr);
  const std::vector<std::uint16_t> alone = bits_of(output);
  ASSERT_FALSE(alone == poisoned);
  for (std::size_t i = 0; i <= inputs.size(); ++i) {
    const detail::DeviceMemory& array = i < inputs.size() ? *inputs[i] : output;
    const detail::DeviceMemory copy = uploaded(bits_of(array));
    const auto [to, from] = i < inputs.size() ? std::pair{&array, &copy} : std::pair{&copy, &array};
    const auto both = [&, to = to, from = from](Stream stream) {
      copy_late(to->data(), from->data(), array.bytes(), stream);
      call(stream);
    };
    for (const bool in_graph : {false, true}) {
      poison_now(array);
      poison_now(output);
      in_graph ? captured(both)() : both(nullptr);
      EXPECT_TRUE(bits_of(output) == alone) << "array " << i << ", in a graph: " << in_graph;
      EXPECT_TRUE(i < inputs.size() || bits_of(copy) == poisoned) << "in a graph: " << in_graph;
    }
  }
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
