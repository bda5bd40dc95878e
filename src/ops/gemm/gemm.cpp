#include "wavetune/gemm.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "cuda/compiler.hpp"
#include "cuda/driver.hpp"
#include "ops/gemm/default_rule.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/gemm/table.hpp"
#include "select/fail.hpp"
#include "store/table_file.hpp"

namespace wavetune {

class Gemm::State {
 public:
  State(const detail::Device& device, std::optional<Selector> selector)
      : device_(device),
        context_(detail::ensure_context()),
        selector_(std::move(selector)),
        rule_(device),
        variants_(selector_ ? detail::variants_of(*selector_, device) : rule_.variants()),
        slots_(variants_.size() * 2) {}

  [[nodiscard]] std::size_t pick(std::int64_t m, std::int64_t n, std::int64_t k) const {
    return selector_ ? selector_->select(GemmShape{m, n, k}).config : rule_.pick(m, n, k);
  }

  [[nodiscard]] const detail::GemmVariant& variant(std::size_t index) const {
    return variants_[index];
  }

  const CompiledKernel& kernel(std::size_t index, DataType type) {
    Slot& slot = slots_[index * 2 + (type == DataType::fp16 ? 1 : 0)];
    if (!slot.loaded.load(std::memory_order_acquire)) {
      const std::scoped_lock lock(slot.loading);
      if (!slot.kernel) slot.kernel.emplace(variants_[index].program(device_, type));
      slot.loaded.store(true, std::memory_order_release);
    }
    return slot.kernel.value();
  }

  void load_all(DataType type) {
    std::vector<Program> programs;
    for (const detail::GemmVariant& variant : variants_)
      programs.push_back(variant.program(device_, type));
    // A failure is reported by the load that follows.
    detail::compile_in_parallel(programs, device_.architecture,
                                [](std::size_t, const std::string&) { return true; });
    for (std::size_t i = 0; i < variants_.size(); ++i) kernel(i, type);
  }

  void require_own_context() const {
    if (detail::ensure_context() != context_) {
      detail::reject("this Gemm was made for another GPU or CUDA context; make one for each");
    }
  }

 private:
  struct Slot {
    std::atomic<bool> loaded{false};
    std::mutex loading;
    std::optional<CompiledKernel> kernel;
  };

  detail::Device device_;
  std::uint64_t context_;
  std::optional<Selector> selector_;
  detail::DefaultRule rule_;
  std::vector<detail::GemmVariant> variants_;
  /// By variant, then type.
  std::vector<Slot> slots_;
};

Gemm::Gemm() {
  const detail::Device device = detail::current_device();
  detail::require_hopper(device);
  const std::filesystem::path table = detail::installed_table(Family::Kind::gemm, device);
  std::error_code ignored;
  state_ = std::make_shared<State>(
      device, exists(table, ignored) ? std::optional(Selector::load(table)) : std::nullopt);
}

Gemm::Gemm(const std::filesystem::path& table) {
  Selector selector = Selector::load(table);
  const detail::Device device = detail::current_device();
  detail::require_hopper(device);
  state_ = std::make_shared<State>(device, std::move(selector));
}

void Gemm::operator()(const GemmArguments& arguments, Stream stream) const {
  detail::validate_gemm(arguments);
  if (arguments.m == 0) return;
  state_->require_own_context();
  const std::size_t index = state_->pick(arguments.m, arguments.n, arguments.k);
  detail::launch_gemm(state_->kernel(index, arguments.type), state_->variant(index), arguments,
                      stream);
}

void Gemm::warm_up(DataType type) const {
  detail::validate_gemm_type(type);
  state_->require_own_context();
  state_->load_all(type);
}

Config Gemm::config(std::int64_t m, std::int64_t n, std::int64_t k) const {
  detail::validate_gemm_size(m, n, k);
  return state_->variant(state_->pick(m, n, k)).config();
}

void gemm(const GemmArguments& arguments, Stream stream) {
  detail::validate_gemm(arguments);
  if (arguments.m == 0) return;
  thread_local std::uint64_t last_context = 0;
  thread_local const Gemm* last = nullptr;
  const std::uint64_t context = detail::ensure_context();
  if (last == nullptr || context != last_context) {
    static std::mutex mutex;
    // Never destroyed: at exit the driver may be gone before its modules could be unloaded.
    static auto* const kByContext = new std::map<std::uint64_t, Gemm>;
    const std::scoped_lock lock(mutex);
    last = &(*kByContext)[context];
    last_context = context;
  }
  (*last)(arguments, stream);
}

}  // namespace wavetune
