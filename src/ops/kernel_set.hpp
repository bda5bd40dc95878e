// What a built-in kernel holds at run time.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "cuda/driver.hpp"
#include "wavetune/program.hpp"

namespace wavetune::detail {

/// Throws Error unless the GPU is a Hopper.
void require_hopper(const Device& device);

/// The Hopper GPU and the context that were current when it was made.
class BoundGpu {
 public:
  /// Throws Error on any other GPU.
  BoundGpu();

  [[nodiscard]] const Device& device() const { return device_; }

  /// Throws InputError if another context is current now. `owner` is the public class.
  void require_current(std::string_view owner) const;

 private:
  Device device_;
  std::uint64_t context_;
};

/// Programs in bf16 and fp16, each loaded on first use. Any thread may call it.
class KernelSet {
 public:
  using MakeProgram = std::function<Program(std::size_t index, DataType)>;

  KernelSet(const Device& device, std::size_t count, MakeProgram program);

  template <typename Variant>
  KernelSet(const Device& device, const std::vector<Variant>& variants)
      : KernelSet(device, variants.size(), [=](std::size_t index, DataType type) {
          return variants[index].program(device, type);
        }) {}

  const CompiledKernel& at(std::size_t index, DataType type);

  /// Compiles what the cache lacks on all cores.
  void load_all(DataType type);

 private:
  struct Slot {
    std::atomic<bool> loaded{false};
    std::mutex loading;
    std::optional<CompiledKernel> kernel;
  };

  std::string architecture_;
  MakeProgram program_;
  /// By index, then type.
  std::vector<Slot> slots_;
};

/// One default-made Op for each CUDA context.
template <typename Op>
const Op& of_current_context() {
  thread_local std::uint64_t last_context = 0;
  thread_local const Op* last = nullptr;
  const std::uint64_t context = ensure_context();
  if (last == nullptr || context != last_context) {
    static std::mutex mutex;
    // Never destroyed: at exit the driver may be gone before its modules could be unloaded.
    static auto* const kByContext = new std::map<std::uint64_t, Op>;
    const std::scoped_lock lock(mutex);
    last = &(*kByContext)[context];
    last_context = context;
  }
  return *last;
}

}  // namespace wavetune::detail
