// What a built-in op holds at run time: its tables, and its kernels.
#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>

#include "cuda/driver.hpp"
#include "ops/op.hpp"
#include "ops/tables.hpp"
#include "wavetune/selector.hpp"
#include "wavetune/untuned.hpp"

namespace wavetune::detail {

constexpr std::int64_t kPicked = -1;

/// A call, as far as picking its kernel goes.
struct Problem {
  DataType type;
  /// In the order of the op's traits.
  std::array<std::int64_t, 4> traits;
  /// A valid point of the op's family, and its list if the host knows it.
  std::array<std::int64_t, kMostDimensions> point;
  std::span<const std::int32_t> list = {};
  /// For tests and benchmarks: the place in the op's space of a config to run instead of the pick.
  std::int64_t config = kPicked;
};

/// One op on the Hopper GPU and in the context that are current when it is made. Kernels are loaded
/// on first use, and compiled first if the cache lacks them. Any thread may call it. Its functions
/// throw InputError for a type or trait that the op lacks, and those that load in another context.
class Runner {
 public:
  /// With the tables of `find_table`, and the default rule where there is none. Throws Error on any
  /// other GPU.
  explicit Runner(const Op& op) : Runner(op, true, std::nullopt, {}) {}
  /// With this table for what it serves. Throws InputError if it is not the op's.
  Runner(const Op& op, const std::filesystem::path& table)
      : Runner(op, true, Selector::load(table), table) {}
  Runner(const Op& op, Untuned /*tag*/) : Runner(op, false, std::nullopt, {}) {}

  struct Picked {
    const CompiledKernel& kernel;
    const Variant& variant;
  };
  Picked pick(const Problem& problem);
  /// These load nothing.
  [[nodiscard]] const std::optional<OpTable>& table(const Problem& problem) const {
    return choices_[index_of(problem)].table;
  }
  [[nodiscard]] Config config(const Problem& problem) { return variant(problem).config; }
  const Variant& variant(const Problem& problem);
  /// By its place among the op's helpers.
  const CompiledKernel& helper(std::size_t index, DataType type);

  /// Loads all that can run in this type with the `given` traits, compiling on all cores.
  void warm_up(DataType type, const Config& given = {});

  [[nodiscard]] const Device& device() const { return device_; }

 private:
  /// A kernel that is loaded on first use.
  struct Kernel {
    std::function<Program()> program;
    std::atomic<bool> loaded{false};
    std::mutex loading;
    std::optional<CompiledKernel> compiled;
  };

  /// What serves one target.
  struct Choices {
    Target target;
    std::optional<OpTable> table;
    DefaultRule rule;
    /// One of each for each config of the table, or else of the rule.
    std::vector<Variant> variants;
    std::deque<Kernel> kernels;

    /// The same for the whole space, once a Problem has named one of its configs.
    std::once_flag space_made;
    std::unique_ptr<Choices> space;

    [[nodiscard]] std::size_t pick(const Problem& problem) const;
    void add(const Op& op, std::span<const Config> configs);
  };

  Runner(const Op& op, bool tuned, const std::optional<Selector>& table,
         const std::filesystem::path& path);
  const CompiledKernel& load(Kernel& kernel) const;
  [[nodiscard]] std::size_t index_of(const Problem& problem) const;
  /// What serves the problem, and the place of its config there.
  std::pair<Choices&, std::size_t> choose(const Problem& problem);

  const Op& op_;
  Device device_;
  std::uint64_t context_;
  /// By type, then in the order of Op::trait_values.
  std::deque<Choices> choices_;
  /// By type.
  std::deque<std::deque<Kernel>> helpers_;
};

/// One default-made Owner for each CUDA context.
template <typename Owner>
const Owner& of_current_context() {
  thread_local std::uint64_t last_context = 0;
  thread_local const Owner* last = nullptr;
  const std::uint64_t context = ensure_context();
  if (last == nullptr || context != last_context) {
    static std::mutex mutex;
    // Never destroyed: at exit the driver may be gone before its modules could be unloaded.
    static auto* const kByContext = new std::map<std::uint64_t, Owner>;
    const std::scoped_lock lock(mutex);
    last = &(*kByContext)[context];
    last_context = context;
  }
  return *last;
}

}  // namespace wavetune::detail
