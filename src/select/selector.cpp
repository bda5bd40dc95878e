#include "wavetune/selector.hpp"

#include "base/fail.hpp"
#include "select/prepared_table.hpp"

namespace wavetune {
namespace {

using detail::PreparedTable;
using Kind = Family::Kind;
namespace core = detail::core;

/// The slow way, which says what is wrong.
[[gnu::cold, gnu::noinline]] Pick refuse(const PreparedTable& prepared, Kind kind,
                                         const Shape& shape, bool is_point = false) {
  const Kind own = prepared.table().family.kind;
  if (own != kind) {
    detail::reject("this table is for {} shapes, not {}", detail::family_name(own),
                   detail::family_name(kind));
  }
  return is_point ? prepared.pick_point(shape) : prepared.pick(shape);
}

template <typename ShapeType>
bool serves(const PreparedTable& prepared, Kind kind, const ShapeType& shape) {
  return prepared.table().family.kind == kind && shape.valid();
}

[[gnu::always_inline]] inline Pick pick_grouped(const PreparedTable& prepared,
                                                const core::Grouped& shape) {
  return prepared.pick_valid(shape, [&] {
    return std::array<std::int64_t, 4>{shape.experts, shape.total, shape.n, shape.k};
  });
}

}  // namespace

Selector::Selector(std::shared_ptr<const PreparedTable> prepared)
    : prepared_(std::move(prepared)) {}

Pick Selector::select(const GemmShape& shape) const {
  const core::Gemm plain{shape.m, shape.n, shape.k};
  if (serves(*prepared_, Kind::gemm, plain))
    return prepared_->pick_valid(plain, [&] { return std::array{plain.m, plain.n, plain.k}; });
  return refuse(*prepared_, Kind::gemm, {shape.m, shape.n, shape.k});
}

Pick Selector::select(const GroupedGemmShape& shape) const {
  const auto plain = core::Grouped::of_rows(shape.rows.data(), shape.rows.size(), shape.n, shape.k);
  if (serves(*prepared_, Kind::grouped_gemm, plain)) return pick_grouped(*prepared_, plain);
  Shape flat(shape.rows.begin(), shape.rows.end());
  flat.insert(flat.end(), {shape.n, shape.k});
  return refuse(*prepared_, Kind::grouped_gemm, flat);
}

Pick Selector::select(const GroupedGemmTotal& shape) const {
  std::array<std::int32_t, core::Grouped::kStandIns> stand_ins;
  const auto plain =
      core::Grouped::of_total(shape.rows, shape.experts, shape.n, shape.k, stand_ins.data());
  if (serves(*prepared_, Kind::grouped_gemm, plain)) return pick_grouped(*prepared_, plain);
  return refuse(*prepared_, Kind::grouped_gemm, {shape.experts, shape.rows, shape.n, shape.k},
                true);
}

Pick Selector::select(const AttentionShape& shape) const {
  const core::Attention plain{shape.batch,  shape.heads,    shape.kv_heads,      shape.q_len,
                              shape.kv_len, shape.head_dim, shape.causal ? 1 : 0};
  const auto point = [&] {
    return std::array{plain.batch,  plain.heads,    plain.kv_heads, plain.q_len,
                      plain.kv_len, plain.head_dim, plain.causal};
  };
  if (serves(*prepared_, Kind::attention, plain)) return prepared_->pick_valid(plain, point);
  const auto flat = point();
  return refuse(*prepared_, Kind::attention, {flat.begin(), flat.end()});
}

Pick Selector::select(std::span<const std::int64_t> shape) const { return prepared_->pick(shape); }

Selector Selector::given(const Config& values) const {
  return detail::make_selector(with_given(prepared_->table(), values));
}

std::span<const Config> Selector::configs() const noexcept { return prepared_->table().configs; }

const Family& Selector::family() const noexcept { return prepared_->table().family; }

std::optional<Score> Selector::held_out_score() const noexcept {
  return prepared_->table().held_out;
}

}  // namespace wavetune
