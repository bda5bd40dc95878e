// The buffers that a kernel is timed on.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/numbers.hpp"
#include "cuda/memory.hpp"
#include "wavetune/cuda_kernel.hpp"

namespace wavetune::detail {

/// Fills a device array with standard normal values.
class RandomFill {
 public:
  RandomFill();
  void operator()(void* data, DataType type, std::int64_t elements);

 private:
  CompiledKernel kernel_;
  unsigned long long seed_ = 0;
};

/// Cuts buffers out of pools of random data that outlive any one shape. With cold weights, each
/// launch reads its weights from the next stretch of a ring many times the size of L2: that costs
/// no time, where flushing the cache would, and it leaves the inputs in L2 as a real model does.
class TestData {
 public:
  TestData(bool cold_weights, std::int64_t l2_bytes, std::int64_t limit_bytes);

  [[nodiscard]] bool fits(std::span<const Buffer> buffers) const;

  /// Lays out the buffers for the launches that follow. They must fit.
  void bind(std::vector<Buffer> buffers);

  /// The addresses for one launch; valid until the next call.
  std::span<void* const> next();

  [[nodiscard]] std::int64_t peak_bytes() const { return peak_bytes_; }

 private:
  /// Random data has a pool for each type; outputs and given values share the pool kPlain.
  using PoolKey = int;
  static constexpr PoolKey kPlain = -1;

  struct Demand {
    std::int64_t fixed_bytes = 0;
    std::int64_t ring_bytes = 0;
  };
  struct Pool {
    DeviceMemory memory;
    std::int64_t ring_start = 0;
    std::int64_t cursor = 0;
  };

  static PoolKey pool_of(const Buffer& buffer);
  [[nodiscard]] bool rotates(const Buffer& buffer) const;
  [[nodiscard]] std::map<PoolKey, Demand> demands(std::span<const Buffer> buffers) const;
  void reserve(const std::map<PoolKey, Demand>& demands);

  bool cold_weights_;
  std::int64_t l2_bytes_;
  std::int64_t limit_bytes_;
  std::int64_t peak_bytes_ = 0;
  RandomFill fill_;
  Random random_{1};
  std::map<PoolKey, Pool> pools_;
  std::vector<Buffer> buffers_;
  std::vector<void*> addresses_;
};

std::int64_t bytes_of(const Buffer& buffer);

/// Stores `buffer.value(i)` for each element at a device address.
void upload_given_values(void* to, const Buffer& buffer);

}  // namespace wavetune::detail
