#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "wavetune/config.hpp"
#include "wavetune/error.hpp"
#include "wavetune/family.hpp"
#include "wavetune/score.hpp"

namespace wavetune {

namespace detail {
class PreparedTable;
}

/// C[m, n] = A[m, k] * B[n, k]^T.
struct GemmShape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

/// One product for each expert, with that expert's rows.
struct GroupedGemmShape {
  std::span<const std::int32_t> rows;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

/// For when the rows of each expert are known only on the GPU. Assumes mildly skewed routing.
struct GroupedGemmTotal {
  std::int64_t rows = 0;
  std::int64_t experts = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
};

/// The queries are the last q_len of the kv_len tokens.
struct AttentionShape {
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t q_len = 0;
  std::int64_t kv_len = 0;
  std::int64_t head_dim = 0;
  bool causal = true;
};

struct Pick {
  /// An index into `Selector::configs()`.
  int config = 0;
  /// False if the shape lies outside the profiled range, so that the pick is an extrapolation.
  bool in_range = false;
  float predicted_us = 0;
};

/// Picks configs from a table. It never changes, so any thread may use it, and copies are cheap.
/// The same table and shape give the same pick on every host.
class Selector {
 public:
  /// These throw InputError for anything but a whole, valid table.
  static Selector load(const std::filesystem::path& path);
  static Selector from_json(std::string_view text);

  /// Replaces the file in one step.
  void save(const std::filesystem::path& path) const;

  /// No allocation, lock or GPU call. Throws InputError for a shape that is not valid, or is not
  /// of the table's family.
  [[nodiscard]] Pick select(const GemmShape& shape) const;
  [[nodiscard]] Pick select(const GroupedGemmShape& shape) const;
  [[nodiscard]] Pick select(const GroupedGemmTotal& shape) const;
  [[nodiscard]] Pick select(const AttentionShape& shape) const;
  /// For any family; see Shape for the order.
  [[nodiscard]] Pick select(std::span<const std::int64_t> shape) const;

  /// A table that was fitted with given columns picks only once it has their values, as in
  /// `given({{"dtype", "bf16"}})`. Keep the result, which has the same `configs()`. An integer that
  /// the table lacks takes the nearest. Throws InputError for any other unknown or missing value.
  [[nodiscard]] Selector given(const Config& values) const;

  /// Every config that can be picked: the ones to compile ahead.
  [[nodiscard]] std::span<const Config> configs() const noexcept;
  /// Its dimensions hold the profiled range.
  [[nodiscard]] const Family& family() const noexcept;
  /// The table's score on shapes that it was not fitted on, if there were enough to spare.
  [[nodiscard]] std::optional<Score> held_out_score() const noexcept;

 private:
  friend class detail::PreparedTable;
  explicit Selector(std::shared_ptr<const detail::PreparedTable> prepared);

  std::shared_ptr<const detail::PreparedTable> prepared_;
};

}  // namespace wavetune
