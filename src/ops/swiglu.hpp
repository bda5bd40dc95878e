// The activation between a dense MLP's products, for models that keep gate and up weights apart.
#pragma once

#include <memory>

#include "ops/kernel_set.hpp"

namespace wavetune::detail {

/// Dense arrays of `count` elements, a multiple of 8.
struct SwigluArguments {
  const void* gate;
  const void* up;
  void* out;
  std::int64_t count;
  DataType type;
};

Program swiglu_program(DataType type);

/// Bound by memory bandwidth, it has nothing to tune.
class Swiglu {
 public:
  explicit Swiglu(const Device& device);

  /// out = silu(gate) * up, rounded once. Throws InputError, naming the argument.
  void operator()(const SwigluArguments& arguments, Stream stream) const;
  void warm_up(DataType type) const { kernels_->at(0, type); }

 private:
  std::shared_ptr<KernelSet> kernels_;
};

}  // namespace wavetune::detail
