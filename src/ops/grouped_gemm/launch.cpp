#include "ops/grouped_gemm/launch.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cuda/tensor_map.hpp"
#include "ops/grouped_gemm/gate.hpp"
#include "ops/operands.hpp"

namespace wavetune::detail {
namespace {

using grouped_kernel::kGateRun;

/// The kernel counts tiles in 32 bits; the smallest has 16 rows and 32 columns.
constexpr std::int64_t kMostTiles = std::int64_t{1} << 31;

BoxMaps weight_maps(const GroupedGemmArguments& x, int whole, bool interleaved) {
  const DataType type = operand_type(x.type, x.b_scales);
  const std::int64_t ldb = stride_or(x.ldb, x.k);
  const BoxAxis depth{x.k, 1, sm90::kBoxRowBytes / element_bytes(type)};
  const BoxAxis experts{x.experts, stride_or(x.b_expert_stride, weight_rows(x) * ldb), 1};
  return box_maps(x.n, whole, [&](int columns) {
    if (!x.swiglu) return make_tensor_map(x.b, type, {depth, {x.n, ldb, columns}, experts});
    const std::int64_t next_column = interleaved ? 2 * ldb : ldb;
    return make_tensor_map(x.b, type,
                           {depth,
                            {kGateRun, next_column, kGateRun},
                            {2, interleaved ? ldb : x.n * ldb, 2},
                            {x.n / kGateRun, kGateRun * next_column, columns / kGateRun},
                            experts});
  });
}

/// The narrowest config's tiles are cut narrower still while most SMs would have none. That spreads
/// the weights over the SMs as a split of K would, and leaves the order of the sums alone.
int tile_columns(const GroupedVariant& variant, const GroupedGemmArguments& x,
                 std::int64_t row_tiles, int wave_blocks) {
  constexpr int kFewestWeightRows = 16;
  const int per_column = x.swiglu ? 2 : 1;
  int rows = variant.block_n;
  while (variant.block_n == sm90::kSlabRows && rows > kFewestWeightRows &&
         2 * row_tiles * ceil_div(weight_rows(x), rows) <= wave_blocks) {
    rows /= 2;
  }
  return rows / per_column;
}

}  // namespace

void validate_grouped_size(const GroupedGemmArguments& x) {
  validate_count("experts", x.experts, 1, grouped_kernel::kMostExperts);
  validate_count("rows", x.rows, 0);
  validate_side("n", x.n);
  validate_side("k", x.k);
  if (!x.expected_rows.empty() && std::ssize(x.expected_rows) != x.experts) {
    reject("expected_rows has {} values for {} experts", x.expected_rows.size(), x.experts);
  }
}

void validate_grouped_span(const GroupedGemmArguments& x) {
  if (weight_rows(x) > kLongestStride / stride_or(x.ldb, x.k)) {
    reject("one expert's weights must span fewer than 2^39 elements");
  }
  if ((x.rows / 16 + x.experts) * ceil_div(x.n, 32) >= kMostTiles) {
    reject("{} rows of {} columns are too many for one call", x.rows, x.n);
  }
}

void validate_grouped_gemm(const GroupedGemmArguments& x) {
  validate_grouped_size(x);
  validate_result_type(grouped_gemm_op.title, x.type);
  if (x.rows == 0) return;
  validate_array("a", x.a);
  validate_array("b", x.b);
  validate_array("c", x.c);
  validate_array("ends", x.ends, 4);
  validate_stride("lda", x.lda, x.k);
  validate_stride("ldb", x.ldb, x.k);
  validate_stride("ldc", x.ldc, x.n);
  validate_stride("b_expert_stride", x.b_expert_stride, x.k);
  validate_grouped_span(x);
  if (x.a_scales.data == nullptr && x.b_scales.data == nullptr) return;
  validate_activation_scales("a_scales", x.a_scales);
  validate_weight_scales("b_scales", x.b_scales);
  validate_fp8_side("k", x.k);
  validate_fp8_side("lda", x.lda);
  validate_fp8_side("ldb", x.ldb);
  validate_fp8_side("b_expert_stride", x.b_expert_stride);
}

void run_grouped_gemm(Runner& runner, const GroupedGemmArguments& x, Stream stream) {
  validate_grouped_gemm(x);
  if (x.rows == 0) return;
  const auto [kernel, variant] = runner.pick(problem_of(x));
  launch_grouped_gemm(kernel, variant.as<GroupedVariant>(), x, stream);
}

void launch_grouped_gemm(const CompiledKernel& kernel, const GroupedVariant& variant,
                         const GroupedGemmArguments& x, Stream stream, const Fusions& fusions) {
  Quantization how = fusions.a_quantization;
  if (how.done) how.scales = x.a_scales;
  const bool gathers = how.done && fusions.routing.ids != nullptr;
  const Matrix a{x.a, operand_type(x.type, x.b_scales), x.rows, x.k, stride_or(x.lda, x.k)};
  // The kernel reads as many as it has heights.
  std::array<TensorMap, grouped_kernel::kMostHeights> a_maps;
  for (int i = 0; i < variant.block_m / variant.row_step && how.done && !gathers; ++i) {
    a_maps.at(i) = make_tensor_map(a, (i + 1) * variant.row_step / variant.cluster_n,
                                   sm90::kBoxRowBytes / element_bytes(a.type));
  }
  const std::int64_t active = std::min(x.experts, x.rows);
  const std::int64_t most_row_tiles = active + (x.rows - active) / variant.block_m;
  const int columns = tile_columns(variant, x, most_row_tiles, kernel.wave_blocks());
  const std::int64_t units_n = ceil_div(x.n, std::int64_t{columns} * variant.cluster_n);
  const grouped_kernel::Problem problem{
      .c = x.c,
      .ends = x.ends,
      .ldc = stride_or(x.ldc, x.n),
      .experts = static_cast<int>(x.experts),
      .rows = static_cast<int>(x.rows),
      .n = static_cast<int>(x.n),
      .k = static_cast<int>(x.k),
      .tile_columns = columns,
      .units_n = static_cast<int>(units_n),
      .bias = fusions.bias,
      .settled = fusions.settled ? 1 : 0,
      .row_weights = fusions.row_weights,
      .scales = scales_for_kernel(a, how, x.b_scales, weight_rows(x), x.type),
      .interleaved = fusions.interleaved ? 1 : 0,
      .gate = gate_for_kernel(fusions.gate),
      .rounded = fusions.rounded,
      .c_scales = const_cast<float*>(fusions.c_scales.data),
      .c_block_stride = fusions.c_scales.column_stride,
      .powers_of_two = fusions.powers_of_two ? 1 : 0,
      .tokens = gathers ? x.a : nullptr,
      .token_pieces = static_cast<unsigned>(a.row_stride / 8),
      .routing = fusions.routing};
  const std::int64_t most_tiles = most_row_tiles * units_n * variant.cluster_n;
  kernel.launch({static_cast<unsigned>(std::min<std::int64_t>(most_tiles, kernel.wave_blocks()))},
                stream, a_maps, weight_maps(x, columns, fusions.interleaved), problem);
}

}  // namespace wavetune::detail
