#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>

#include "wavetune/config.hpp"

struct CUstream_st;

namespace wavetune {

/// The same type as cudaStream_t and CUstream. Null is the default stream.
using Stream = CUstream_st*;

/// fp8 is e4m3: finite up to 448, with no infinity.
enum class DataType { bf16, fp16, fp32, int32, fp8 };

/// CUDA C++ source for NVRTC, and how its blocks are launched.
struct Program {
  std::string source;
  /// The name of an `extern "C" __global__` function.
  std::string entry;
  /// The text of each header that the source includes, by name.
  std::map<std::string, std::string> headers;
  std::map<std::string, std::string> defines;
  int threads = 128;
  /// Dynamic shared memory per block.
  int shared_bytes = 0;
  /// Blocks per cluster, along x.
  int cluster_blocks = 1;
  /// Lets the kernel start before the one ahead of it in the stream has ended (sm_90 and later). It
  /// must run `griddepcontrol.wait` before it touches memory that earlier kernels use.
  bool overlaps_previous = false;
};

/// A macro for each parameter, in capitals: block_m becomes BLOCK_M.
std::map<std::string, std::string> defines_for(const Config& config);

struct Grid {
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

/// A program loaded into the CUDA context that is current when it is made (device 0's primary
/// context if none is). Copies share the code, and any thread may launch it.
class CompiledKernel {
 public:
  /// Compiles the program or takes it from the disk cache. Throws Error with the compiler's
  /// message.
  explicit CompiledKernel(const Program& program);

  /// The arguments' types must be those of the kernel's parameters.
  template <typename... Arguments>
  void launch(Grid grid, Stream stream, const Arguments&... arguments) const {
    const std::array<const void*, sizeof...(Arguments)> pointers{
        static_cast<const void*>(&arguments)...};
    launch_with(grid, stream, pointers.data());
  }

  /// How many blocks the whole GPU runs at once: the grid size for a persistent kernel.
  [[nodiscard]] int wave_blocks() const noexcept;
  [[nodiscard]] int registers() const noexcept;
  /// Static and dynamic shared memory per block.
  [[nodiscard]] int shared_bytes() const noexcept;

 private:
  struct State;
  void launch_with(Grid grid, Stream stream, const void* const* arguments) const;

  std::shared_ptr<const State> state_;
};

}  // namespace wavetune
