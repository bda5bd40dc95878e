// The part of the CUDA driver API that WaveTune calls, declared here so that it builds without the
// toolkit. Handles and device addresses are void*, which has the same ABI.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/device.hpp"
#include "cuda/shared_library.hpp"
#include "wavetune/program.hpp"

namespace wavetune::detail {

/// CUlaunchAttribute.
struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value{};
};

/// CUlaunchConfig.
struct LaunchConfig {
  Grid grid;
  Grid block;
  unsigned shared_bytes = 0;
  Stream stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

/// Each function returns a CUresult, for `check`.
struct Driver {
  SharedLibrary library;

  int (*init)(unsigned) = library["cuInit"];
  int (*error_string)(int, const char**) = library["cuGetErrorString"];
  int (*device_name)(char*, int, int) = library["cuDeviceGetName"];
  int (*device_attribute)(int*, int, int) = library["cuDeviceGetAttribute"];
  int (*retain_primary_context)(void**, int) = library["cuDevicePrimaryCtxRetain"];
  int (*get_context)(void**) = library["cuCtxGetCurrent"];
  int (*set_context)(void*) = library["cuCtxSetCurrent"];
  int (*context_device)(int*) = library["cuCtxGetDevice"];
  int (*context_id)(void*, unsigned long long*) = library["cuCtxGetId"];
  int (*synchronize)() = library["cuCtxSynchronize"];

  int (*memory_info)(std::size_t*, std::size_t*) = library["cuMemGetInfo_v2"];
  int (*allocate)(void**, std::size_t) = library["cuMemAlloc_v2"];
  int (*free)(void*) = library["cuMemFree_v2"];
  int (*allocate_host)(void**, std::size_t, unsigned) = library["cuMemHostAlloc"];
  int (*free_host)(void*) = library["cuMemFreeHost"];
  int (*upload)(void*, const void*, std::size_t) = library["cuMemcpyHtoD_v2"];
  int (*download)(void*, const void*, std::size_t) = library["cuMemcpyDtoH_v2"];
  int (*set_bytes)(void*, unsigned char, std::size_t) = library["cuMemsetD8_v2"];

  int (*load_module)(void**, const void*) = library["cuModuleLoadData"];
  int (*unload_module)(void*) = library["cuModuleUnload"];
  int (*module_function)(void**, void*, const char*) = library["cuModuleGetFunction"];
  int (*function_attribute)(int*, int, void*) = library["cuFuncGetAttribute"];
  int (*set_function_attribute)(void*, int, int) = library["cuFuncSetAttribute"];
  int (*active_blocks)(int*, void*, int,
                       std::size_t) = library["cuOccupancyMaxActiveBlocksPerMultiprocessor"];
  int (*active_clusters)(int*, void*,
                         const LaunchConfig*) = library["cuOccupancyMaxActiveClusters"];
  int (*launch)(const LaunchConfig*, void*, const void* const*,
                void**) = library["cuLaunchKernelEx"];

  int (*create_event)(void**, unsigned) = library["cuEventCreate"];
  int (*destroy_event)(void*) = library["cuEventDestroy_v2"];
  int (*record_event)(void*, Stream) = library["cuEventRecord"];
  int (*elapsed_ms)(float*, void*, void*) = library["cuEventElapsedTime"];

  int (*create_stream)(Stream*, unsigned) = library["cuStreamCreate"];
  int (*destroy_stream)(Stream) = library["cuStreamDestroy_v2"];
  int (*begin_capture)(Stream, int) = library["cuStreamBeginCapture_v2"];
  int (*end_capture)(Stream, void**) = library["cuStreamEndCapture"];
  int (*destroy_graph)(void*) = library["cuGraphDestroy"];
  int (*instantiate)(void**, void*, unsigned long long) = library["cuGraphInstantiateWithFlags"];
  int (*destroy_instance)(void*) = library["cuGraphExecDestroy"];
  int (*upload_instance)(void*, Stream) = library["cuGraphUpload"];
  int (*launch_instance)(void*, Stream) = library["cuGraphLaunch"];

  int (*encode_tensor_map)(void*, int, unsigned, const void*, const std::uint64_t*,
                           const std::uint64_t*, const unsigned*, const unsigned*, int, int, int,
                           int) = library["cuTensorMapEncodeTiled"];
};

/// Loads and initialises the driver once. Throws Error if there is no driver or no GPU.
const Driver& driver();

/// Whether anything in this process has initialised the driver, which a forked child then cannot
/// use. Asking does not.
bool driver_started();

std::string error_text(int result);

/// Throws Error, saying what was being done, unless `result` is success. It is an OutOfMemory if
/// that was the cause.
void check(int result, std::string_view doing);

/// Makes device 0's primary context current if this thread has none. Returns an id that no other
/// context of this process ever has.
std::uint64_t ensure_context();

/// The GPU of the current context, as it describes itself.
Device current_device();
/// Needs no context.
Device device_at(int ordinal);

}  // namespace wavetune::detail
