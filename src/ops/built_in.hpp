// The built-in kernels behind one face, for the commands, the benchmarks and the search for tables.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/device.hpp"
#include "wavetune/cuda_kernel.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// One kernel that has a table of its own.
struct BuiltIn {
  Family::Kind kind = Family::Kind::gemm;
  /// For attention.
  int head_dim = 128;

  /// The kernel that a table is for. Throws InputError if it is for none of them, or has a config
  /// that cannot run on the device.
  static BuiltIn of(const Selector& table, const Device& device);

  /// "gemm", "grouped_gemm", "attention" or "attention64".
  [[nodiscard]] std::string name() const;
  /// With the ranges that it is profiled in.
  [[nodiscard]] Family family() const;
  /// Whether the kernel takes a valid shape of its family.
  [[nodiscard]] bool takes(const Shape& shape) const;

  /// As the tuner sees it, with all configs that are worth trying.
  [[nodiscard]] CudaKernel tunable(const Device& device, DataType type) const;
  /// The type in which today's kernel has this fingerprint, if it has in any.
  [[nodiscard]] std::optional<DataType> type_with(std::string_view fingerprint,
                                                  const Device& device) const;
  [[nodiscard]] Config default_config(const Device& device, const Shape& shape) const;
  /// Every form that these configs can take at run time.
  [[nodiscard]] std::vector<Program> programs(const Device& device,
                                              std::span<const Config> configs) const;

  /// The table that `wavetune tune` last made for this GPU, else the one that ships for it.
  [[nodiscard]] std::optional<Selector> usual_table(const Device& device) const;
  [[nodiscard]] std::optional<Selector> shipped_table(const Device& device) const;
  /// Throws InputError if the table is not this kernel's. Says on standard error if it was made for
  /// another version of the kernel or another GPU.
  [[nodiscard]] Selector adopt(Selector table, const std::filesystem::path& path,
                               const Device& device) const;

  bool operator==(const BuiltIn&) const = default;
};

/// What has changed since the table was made; empty if nothing has.
std::string staleness(const Selector& table, const Device& device);

/// The table's configs, or without one the default rule's.
template <typename Variant, typename Rule>
std::vector<Variant> variants_of(const std::optional<Selector>& table, const Rule& rule,
                                 const Variant& base = {}) {
  if (!table) return rule.variants();
  std::vector<Variant> variants;
  for (const Config& config : table->configs()) variants.push_back(base.with(config));
  return variants;
}

}  // namespace wavetune::detail
