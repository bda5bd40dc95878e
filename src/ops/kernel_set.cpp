#include "ops/kernel_set.hpp"

#include "base/fail.hpp"
#include "cuda/compiler.hpp"

namespace wavetune::detail {

void require_hopper(const Device& device) {
  if (device.architecture != "sm_90") {
    fail("the built-in kernels need a Hopper GPU (sm_90, such as an H100 or H200); {} is {}",
         device.name, device.architecture);
  }
}

BoundGpu::BoundGpu() : device_(current_device()), context_(ensure_context()) {
  require_hopper(device_);
}

void BoundGpu::require_current(std::string_view owner) const {
  if (ensure_context() != context_) {
    reject("this {} was made for another GPU or CUDA context; make one for each", owner);
  }
}

KernelSet::KernelSet(const Device& device, std::size_t count, MakeProgram program)
    : architecture_(device.architecture), program_(std::move(program)), slots_(count * 2) {}

const CompiledKernel& KernelSet::at(std::size_t index, DataType type) {
  Slot& slot = slots_[index * 2 + (type == DataType::fp16 ? 1 : 0)];
  if (!slot.loaded.load(std::memory_order_acquire)) {
    const std::scoped_lock lock(slot.loading);
    if (!slot.kernel) slot.kernel.emplace(program_(index, type));
    slot.loaded.store(true, std::memory_order_release);
  }
  return slot.kernel.value();
}

void KernelSet::load_all(DataType type) {
  std::vector<Program> programs;
  for (std::size_t i = 0; i < slots_.size() / 2; ++i) programs.push_back(program_(i, type));
  // A failure is reported by the load that follows.
  compile_in_parallel(programs, architecture_, [](std::size_t, const Failure&) { return true; });
  for (std::size_t i = 0; i < programs.size(); ++i) at(i, type);
}

}  // namespace wavetune::detail
