#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "wavetune/family.hpp"
#include "wavetune/program.hpp"

namespace wavetune {

/// One array that a kernel reads or writes. The tuner allocates and fills it.
struct Buffer {
  enum class Role {
    /// Left in L2 between launches, like the output of the layer before.
    input,
    /// At a new address for each launch when the cache policy is cold.
    weights,
    /// Poisoned before a check; the kernel must write every element.
    output,
    /// Weights of which a launch reads only a part, such as some experts.
    sparse_weights,
  };

  Role role = Role::input;
  DataType type = DataType::fp32;
  std::int64_t elements = 0;
  /// Gives element i of an input, such as an index. If empty, elements are random and normal.
  std::function<double(std::int64_t)> value = {};
};

/// What `CudaKernel::launch` gets.
struct Launch {
  const CompiledKernel& kernel;
  const Config& config;
  const Shape& shape;
  /// Device addresses, in the order of `CudaKernel::buffers`.
  std::span<void* const> buffers;
  Stream stream;
};

/// Host copies of a kernel's buffers, in the order of `CudaKernel::buffers`.
using HostBuffers = std::vector<std::vector<double>>;

/// All that the tuner needs to know about a CUDA kernel. The built-in kernels are described this
/// way too.
struct CudaKernel {
  std::string name;
  Family family;
  /// All must have the same parameters. Those that do not fit the GPU, do not compile or give a
  /// wrong result are dropped and reported.
  std::vector<Config> configs;

  /// Configs that give equal programs are compiled once.
  std::function<Program(const Config&)> program;
  std::function<std::vector<Buffer>(const Shape&)> buffers;
  /// Starts the kernel on the given stream. Every kernel that it starts is timed.
  std::function<void(const Launch&)> launch;

  /// Reads the inputs and fills in the outputs, on the host.
  std::function<void(const Shape&, HostBuffers&)> reference;
  /// The shapes on which each config is checked. Keep them small, and make them ragged.
  std::vector<Shape> check_shapes;
  /// An element passes if |got - expected| <= rounding + tolerance * (root mean square of the
  /// expected output), where rounding is one unit in the last place of the output's type.
  double tolerance = 1e-4;
  /// Times each config as an engine runs it: back to back in a captured graph, so that launch gaps,
  /// overlap and the power limit count. `launch` must then be fit for capture. Otherwise each
  /// launch is timed alone.
  bool chained = false;
};

}  // namespace wavetune
