// A libcuda.so.1 with no GPU behind it. It fails as the real one does: a stray access ruins the
// context for good, a spinning kernel blocks whatever waits for it, memory runs out, and a forked
// child cannot use a driver that its parent started. A cubin computes nothing; PTX is emulated.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cuda/driver.hpp"
#include "emulator/kernel.hpp"
#include "emulator/tensor_map.hpp"
#include "faults/flaw.hpp"

namespace {

using wavetune::detail::LaunchConfig;
namespace emulator = wavetune::emulator;

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kNotInitialised = 3;
constexpr int kIllegalAddress = 700;
constexpr std::size_t kTotalBytes = std::size_t{4} << 30;
constexpr std::size_t kGuardBytes = 1 << 16;

struct Module {
  std::string name;
  std::string ptx;
  std::shared_ptr<const emulator::Kernel> kernel;
};

using Graph = std::vector<std::function<void()>>;

struct State {
  pid_t starter = 0;
  void* context = nullptr;
  bool ruined = false;
  bool spinning = false;
  double now_ms = 0;
  std::size_t free_bytes = kTotalBytes;
  std::map<void*, std::size_t> allocations;
  Graph* capturing = nullptr;
};

State& gpu() {
  static auto* const kState = new State;
  return *kState;
}

/// Stores a call's result, if the driver can be used.
template <typename Value, typename Given>
int give(Value* to, Given value) {
  *to = value;
  return gpu().starter == getpid() ? 0 : kNotInitialised;
}

int wait_for_kernels() {
  if (std::exchange(gpu().spinning, false)) sleep(20);
  return gpu().ruined ? kIllegalAddress : 0;
}

int copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return wait_for_kernels();
}

template <typename Value>
Value argument(const void* const* arguments, int index) {
  return *static_cast<const Value*>(arguments[index]);
}

/// An allocation ends just before pages that cannot be touched.
std::size_t padding_before(std::size_t bytes) { return -bytes % kGuardBytes / 256 * 256; }
std::size_t mapped_bytes(std::size_t bytes) { return bytes + -bytes % kGuardBytes + kGuardBytes; }

std::function<void()> emulated(Module& module, const LaunchConfig& launch,
                               const void* const* arguments) {
  constexpr int kClusterDimensions = 4;
  if (!module.kernel) module.kernel = std::make_shared<emulator::Kernel>(module.ptx, module.name);
  const auto [x, y, z] = launch.grid;
  emulator::Geometry geometry{{x, y, z}, launch.block.x, 1, launch.shared_bytes};
  for (const auto& attribute : std::span(launch.attributes, launch.attribute_count)) {
    if (attribute.id == kClusterDimensions) geometry.cluster_blocks = attribute.value[0];
  }
  return
      [=, name = module.name, kernel = module.kernel, variables = module.kernel->bind(arguments)] {
        try {
          kernel->run(geometry, variables);
        } catch (const std::exception& error) {
          std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
          gpu().ruined = true;
        }
      };
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned) {
  if (gpu().starter == 0) gpu().starter = getpid();
  return gpu().starter == getpid() ? 0 : kNotInitialised;
}
int cuGetErrorString(int result, const char** text) {
  *text = result == kIllegalAddress ? "an illegal memory access was encountered" : "refused";
  return 0;
}
int cuDriverGetVersion(int* version) {
  const char* wanted = std::getenv("FAKE_DRIVER_VERSION");
  *version = wanted != nullptr ? std::stoi(wanted) : 13000;
  return 0;
}
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGetName(char* name, int size, int) {
  std::strncpy(name, "Fake GPU", size);
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  const std::map<int, int> values{{10, 32}, {16, 132},    {38, 1 << 20}, {39, 2048},   {75, 9},
                                  {76, 0},  {81, 233472}, {82, 65536},   {97, 232448}, {106, 32}};
  return give(value, values.at(attribute));
}
int cuDevicePrimaryCtxRetain(void** context, int) { return give(context, &gpu()); }
int cuCtxGetCurrent(void** context) { return give(context, gpu().context); }
int cuCtxSetCurrent(void* context) { return give(&gpu().context, context); }
int cuCtxGetDevice(int* device) { return give(device, 0); }
int cuCtxGetId(void*, unsigned long long* id) { return give(id, 1); }
int cuCtxSynchronize() { return wait_for_kernels(); }

int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  *total = kTotalBytes;
  return give(free, gpu().free_bytes);
}
int cuMemAlloc_v2(void** data, std::size_t bytes) {
  if (bytes > gpu().free_bytes) return kOutOfMemory;
  gpu().free_bytes -= bytes;
  auto* const pages = static_cast<char*>(mmap(nullptr, mapped_bytes(bytes), PROT_NONE,
                                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  mprotect(pages, mapped_bytes(bytes) - kGuardBytes, PROT_READ | PROT_WRITE);
  *data = pages + padding_before(bytes);
  return give(&gpu().allocations[*data], bytes);
}
int cuMemFree_v2(void* data) {
  const std::size_t bytes = gpu().allocations.extract(data).mapped();
  gpu().free_bytes += bytes;
  return munmap(static_cast<char*>(data) - padding_before(bytes), mapped_bytes(bytes));
}
int cuMemHostAlloc(void** data, std::size_t bytes, unsigned) { return cuMemAlloc_v2(data, bytes); }
int cuMemFreeHost(void* data) { return cuMemFree_v2(data); }
int cuMemcpyHtoD_v2(void* to, const void* from, std::size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoH_v2(void* to, const void* from, std::size_t bytes) { return copy(to, from, bytes); }
int cuMemsetD8_v2(void* to, unsigned char value, std::size_t bytes) {
  std::memset(to, value, bytes);
  return 0;
}

int cuModuleLoadData(Module** module, const char* image) {
  return give(module, new Module{.ptx = image[0] == '/' ? image : ""});
}
int cuModuleUnload(Module* module) {
  delete module;
  return 0;
}
int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  module->name = name;
  return give(function, module);
}
int cuFuncGetAttribute(int* value, int, void*) { return give(value, 16); }
int cuFuncSetAttribute(void*, int, int) { return 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, std::size_t) {
  return give(blocks, 1);
}
int cuOccupancyMaxActiveClusters(int* clusters, void*, const LaunchConfig*) {
  return give(clusters, 32);
}
int cuTensorMapEncodeTiled(emulator::TensorMap* map, int type, unsigned rank, std::byte* data,
                           const std::uint64_t* lengths, const std::uint64_t* stride_bytes,
                           const unsigned* box, const unsigned*, int, int swizzle, int, int) {
  *map = {.data = data, .stride_bytes = {1U << type}, .rank = rank, .swizzles = swizzle != 0};
  std::copy_n(stride_bytes, rank - 1, &map->stride_bytes[1]);
  std::copy_n(lengths, rank, map->lengths.begin());
  std::copy_n(box, rank, map->box.begin());
  return map->valid() ? 0 : kInvalidValue;
}

int cuLaunchKernelEx(const LaunchConfig* launch, Module* function, const void* const* arguments,
                     void**) {
  const std::string& name = function->name;
  std::function<void()> effect = [] {};
  if (name == "wavetune_marker" || name == "wavetune_stamp") {
    using Word = std::uint64_t;
    const bool stamps = name == "wavetune_stamp";
    effect = [end = stamps ? argument<Word*>(arguments, 0) : nullptr,
              start = stamps ? argument<Word*>(arguments, 1) : nullptr,
              reached = argument<Word*>(arguments, 2), serial = argument<Word>(arguments, 3)] {
      *reached = serial;
      for (Word* stamp : {end, start}) {
        if (stamp != nullptr) *stamp = static_cast<Word>(gpu().now_ms * 1e6);
      }
    };
  } else if (name == "faulty") {
    effect = [flaw = argument<Flaw>(arguments, 0)] {
      gpu().ruined = flaw == Flaw::strays;
      gpu().spinning = flaw == Flaw::spins;
    };
  } else if (!function->ptx.empty() && name != "wavetune_hold") {
    effect = emulated(*function, *launch, arguments);
  }
  const auto run = [effect, blocks = launch->grid.x] {
    // Launches are queued, so neither kind of trouble shows here.
    if (gpu().ruined || gpu().spinning) return;
    effect();
    gpu().now_ms += 2e-3 + 1e-5 * blocks;
  };
  if (gpu().capturing != nullptr) {
    gpu().capturing->emplace_back(run);
  } else {
    run();
  }
  return 0;
}

int cuStreamCreate(void** stream, unsigned) { return give(stream, &gpu()); }
int cuStreamDestroy_v2(void*) { return 0; }
int cuStreamBeginCapture_v2(void*, int) { return give(&gpu().capturing, new Graph); }
int cuStreamEndCapture(void*, Graph** graph) {
  return give(graph, std::exchange(gpu().capturing, nullptr));
}
int cuGraphDestroy(Graph* graph) {
  delete graph;
  return 0;
}
int cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, unsigned long long) {
  return give(instance, new Graph(*graph));
}
int cuGraphExecDestroy(Graph* instance) { return cuGraphDestroy(instance); }
int cuGraphUpload(Graph*, void*) { return 0; }
int cuGraphLaunch(Graph* instance, void*) {
  for (const auto& run : *instance) run();
  return 0;
}

int cuEventCreate(void** event, unsigned) { return give(event, new double); }
int cuEventDestroy_v2(void* event) {
  delete static_cast<double*>(event);
  return 0;
}
int cuEventRecord(void* event, void*) { return give(static_cast<double*>(event), gpu().now_ms); }
int cuEventElapsedTime(float* ms, void* start, void* end) {
  return give(ms, static_cast<float>(*static_cast<double*>(end) - *static_cast<double*>(start)));
}
}
// NOLINTEND(readability-identifier-naming)
