#include "ops/gemm/launch.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cuda/tensor_map.hpp"
#include "ops/fp8.hpp"
#include "ops/operands.hpp"

namespace wavetune::detail {
namespace {

constexpr std::int64_t kMostBlocks = std::int64_t{1} << 30;

BoxMaps load_maps(const Matrix& matrix, int box_rows) {
  const int box_k = sm90::kBoxRowBytes / element_bytes(matrix.type);
  return box_maps(matrix.rows, box_rows,
                  [&](int rows) { return make_tensor_map(matrix, rows, box_k); });
}

BoxMaps store_maps(const Matrix& matrix, const gemm_kernel::Layout& layout) {
  if (!layout.staged_store()) return {};
  return box_maps(layout.columns(), gemm_kernel::kChunkColumns, [&](int columns) {
    return layout.swap != 0 ? make_tensor_map(matrix, columns, gemm_kernel::kSlabRows)
                            : make_tensor_map(matrix, gemm_kernel::kSlabRows, columns);
  });
}

/// Starts the kernel on `rows` rows of A and C from row `first`.
void launch_rows(const CompiledKernel& kernel, const GemmVariant& variant, const GemmArguments& all,
                 std::int64_t first, std::int64_t rows, Stream stream) {
  const std::int64_t lda = stride_or(all.lda, all.k);
  const std::int64_t ldc = stride_or(all.ldc, all.n);
  const DataType operands = operand_type(all.type, all.b_scales);
  const DataType of_a = all.a_quantization.done ? DataType::fp8 : all.type;
  const Matrix a{static_cast<const std::byte*>(all.a) + first * lda * element_bytes(of_a), of_a,
                 rows, all.k, lda};
  auto* const c = static_cast<std::byte*>(all.c) + first * ldc * element_bytes(all.type);
  const gemm_kernel::Layout layout = variant.layout();
  const BoxMaps a_maps = load_maps(a, variant.block_m / variant.cluster_n);
  const BoxMaps b_maps = load_maps({all.b, operands, all.n, all.k, stride_or(all.ldb, all.k)},
                                   variant.block_n / variant.cluster_m);
  const BoxMaps c_maps = store_maps({c, all.type, rows, all.n, ldc}, layout);

  const auto units = [](std::int64_t length, int block, int cluster) {
    return static_cast<int>(ceil_div(length, std::int64_t{block} * cluster));
  };
  const int units_m = units(rows, variant.block_m, variant.cluster_m);
  sm90::Scales scales = scales_for_kernel(a, all.a_quantization, all.b_scales, all.n, all.type);
  scales.activations.data += first * scales.activations.row_stride;
  const gemm_kernel::Problem problem{
      .c = c,
      .bias = all.bias,
      .ldc = ldc,
      .m = static_cast<int>(rows),
      .n = static_cast<int>(all.n),
      .k = static_cast<int>(all.k),
      .units_m = units_m,
      .units_n = units(all.n, variant.block_n, variant.cluster_n),
      .band = std::clamp(variant.group_m / variant.cluster_m, 1, units_m),
      .scales = scales};
  int blocks = problem.units_m * problem.units_n * layout.cluster_blocks();
  if (variant.split_k == 1) blocks = std::min(blocks, kernel.wave_blocks());
  kernel.launch({static_cast<unsigned>(blocks)}, stream, a_maps, b_maps, c_maps, problem);
}

void validate_fp8(const GemmArguments& x) {
  validate_fp8_side("k", x.k);
  validate_fp8_side("ldb", x.ldb);
  validate_weight_scales("b_scales", x.b_scales);
  validate_quantization("a_quantization", x.a_quantization);
  if (x.a_quantization.done) return validate_fp8_side("lda", x.lda);
  validate_workspace(x.workspace, x.workspace_bytes, gemm_workspace_bytes(x.m, x.k),
                     "gemm_workspace_bytes");
}

/// Each block quantises all rows anew, a stage at a time. That saves a launch, but
/// would hold up a product with more rows or steps.
bool quantizes_in_product(const GemmVariant& variant, const GemmArguments& x) {
  return x.m <= 4 && x.m * x.k <= 16LL * variant.block_k * variant.split_k &&
         can_quantize(variant, x.a_quantization);
}

/// The same product, on activations that this starts to quantise into the workspace.
GemmArguments quantized(Runner& runner, GemmArguments x, Stream stream) {
  const QuantizedRows rows(x.workspace, x.m, x.k, x.a_quantization);
  launch_gather(runner.helper(0, x.type),
                {x.a, rows.data, x.m, x.k, x.type, rows.scales, false, x.lda}, &x.a_quantization,
                stream);
  x.a = rows.data;
  x.lda = 0;
  x.a_quantization = {rows.scales, true};
  return x;
}

}  // namespace

void validate_gemm_size(std::int64_t m, std::int64_t n, std::int64_t k) {
  if (m < 0) reject("m must be at least 0, not {}", m);
  validate_side("n", n);
  validate_side("k", k);
}

void validate_gemm(const GemmArguments& arguments) {
  validate_gemm_size(arguments.m, arguments.n, arguments.k);
  validate_result_type(gemm_op.title, arguments.type);
  if (arguments.m == 0) return;  // Frameworks give empty tensors a null address.
  validate_array("a", arguments.a);
  validate_array("b", arguments.b);
  validate_array("c", arguments.c);
  validate_stride("lda", arguments.lda, arguments.k);
  validate_stride("ldb", arguments.ldb, arguments.k);
  validate_stride("ldc", arguments.ldc, arguments.n);
  validate_address("bias", arguments.bias, 4);
  const std::int64_t stride =
      std::max(stride_or(arguments.lda, arguments.k), stride_or(arguments.ldc, arguments.n));
  if (arguments.m > (std::int64_t{1} << 56) / stride) {
    reject("m = {} rows of {} elements exceed any address space", arguments.m, stride);
  }
  if (arguments.b_scales.data != nullptr) {
    validate_fp8(arguments);
  } else if (is_set(arguments.a_quantization)) {
    reject("a_quantization is set, but b_scales is null");
  }
}

void run_gemm(Runner& runner, const GemmCall& x, Stream stream) {
  validate_gemm(x);
  if (x.m == 0) return;
  const DataType operands = operand_type(x.type, x.b_scales);
  const auto [kernel, variant] = runner.pick({operands, {}, {x.m, x.n, x.k}, {}, x.config});
  const auto& own = variant.as<GemmVariant>();
  if (operands == DataType::fp8 && !x.a_quantization.done && !quantizes_in_product(own, x)) {
    launch_gemm(kernel, own, quantized(runner, x, stream), stream);
  } else {
    launch_gemm(kernel, own, x, stream);
  }
}

void launch_gemm(const CompiledKernel& kernel, const GemmVariant& variant,
                 const GemmArguments& arguments, Stream stream) {
  const std::int64_t blocks_across = ceil_div(arguments.n, variant.block_n) * variant.split_k;
  const std::int64_t most_rows = std::min(
      kLongestSide, std::max<std::int64_t>(kMostBlocks / 2 / blocks_across, 1) * variant.block_m);
  for (std::int64_t first = 0; first < arguments.m; first += most_rows) {
    launch_rows(kernel, variant, arguments, first, std::min(most_rows, arguments.m - first),
                stream);
  }
}

}  // namespace wavetune::detail
