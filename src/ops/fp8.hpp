// What the FP8 products share: their scales, and the kernel that gathers and quantises rows.
#pragma once

#include "base/numbers.hpp"
#include "cuda/tensor_map.hpp"
#include "gather/layout.hpp"
#include "ops/runner.hpp"
#include "wavetune/fp8.hpp"

namespace wavetune::detail {

/// Of a product whose results are of `type`.
inline DataType operand_type(DataType type, const Scales& weights) {
  return weights.data != nullptr ? DataType::fp8 : type;
}

/// Whether the caller asked for something that only an FP8 product can do.
inline bool is_set(const Quantization& how) { return how.done || how.scales.data != nullptr; }

inline std::int64_t blocks_in(std::int64_t length) { return ceil_div(length, sm90::kScaleBlock); }

/// What the tuner's harnesses give their results in.
inline DataType result_type(DataType operands) {
  return operands == DataType::fp8 ? DataType::bf16 : operands;
}

/// The tuner's check of an FP8 config. The tensor cores' own error stays a few times below it, also
/// where a row's random scales are large.
constexpr double kFp8Tolerance = 2e-2;

/// These throw InputError, naming the argument and what it must be.
void validate_result_type(std::string_view title, DataType type);
/// For the length or the stride of e4m3 rows.
void validate_fp8_side(std::string_view name, std::int64_t value);
void validate_weight_scales(std::string_view name, const Scales& scales);
void validate_activation_scales(std::string_view name, const Scales& scales);
void validate_quantization(std::string_view name, const Quantization& quantization);

/// Empty if the weights have no scales. Unless `how` is done, the product quantises the rows
/// itself.
sm90::Scales scales_for_kernel(const Matrix& rows, const Quantization& how, const Scales& weights,
                               std::int64_t weight_rows, DataType result_type);

/// Whether a product can do that. It never sees a whole row at once.
template <typename Variant>
bool can_quantize(Variant variant, const Quantization& how) {
  variant.fp8 = true;
  return !how.done && how.scales.per != Scales::Per::row && variant.layout().quantizes();
}

/// Packed e4m3 rows and their scales, in a workspace. The scales of neighbouring rows are
/// neighbours, as a product reads them.
struct QuantizedRows {
  static std::int64_t bytes(std::int64_t rows, std::int64_t columns);
  QuantizedRows(void* room, std::int64_t rows, std::int64_t columns, const Quantization& how);

  void* data;
  Scales scales;
};

/// For the tuner's harnesses: buffers 4 and 5 hold the block scales of the activations and weights.
void add_scale_buffers(std::vector<Buffer>& buffers, std::int64_t rows, std::int64_t weight_blocks,
                       std::int64_t k);
std::pair<Scales, Scales> scales_in(const Launch& launch, std::int64_t rows);

Program gather_program(DataType type);

/// Copies the rows of `x` to x.q, each to the places that `routing` gives it, or else to its own.
/// They are quantised as `how` says, with x.scales for their scales. With no `how` they stay
/// 16-bit.
void launch_gather(const CompiledKernel& kernel, const QuantizeArguments& x,
                   const Quantization* how, Stream stream,
                   const grouped_kernel::Routing& routing = {});

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a member's name.
#define WAVETUNE_SCALES_FIELDS(member)                                                        \
  WAVETUNE_FIELD(member.data), WAVETUNE_FIELD(member.per), WAVETUNE_FIELD(member.row_stride), \
      WAVETUNE_FIELD(member.column_stride), WAVETUNE_FIELD(member.expert_stride)
#define WAVETUNE_QUANTIZATION_FIELDS(member)                          \
  WAVETUNE_SCALES_FIELDS(member.scales), WAVETUNE_FIELD(member.done), \
      WAVETUNE_FIELD(member.powers_of_two)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace wavetune::detail
