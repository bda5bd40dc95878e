#include "ops/gemm/launch.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cuda/tensor_map.hpp"
#include "ops/operands.hpp"

namespace wavetune::detail {
namespace {

constexpr std::int64_t kMostBlocks = std::int64_t{1} << 30;

BoxMaps load_maps(const Matrix& matrix, int box_rows) {
  return box_maps(matrix.rows, box_rows,
                  [&](int rows) { return make_tensor_map(matrix, rows, gemm_kernel::kBoxK); });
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
  const int bytes = element_bytes(all.type);
  auto* const c = static_cast<std::byte*>(all.c) + first * ldc * bytes;
  const gemm_kernel::Layout layout = variant.layout();
  const BoxMaps a_maps = load_maps(
      {static_cast<const std::byte*>(all.a) + first * lda * bytes, all.type, rows, all.k, lda},
      variant.block_m / variant.cluster_n);
  const BoxMaps b_maps = load_maps({all.b, all.type, all.n, all.k, stride_or(all.ldb, all.k)},
                                   variant.block_n / variant.cluster_m);
  const BoxMaps c_maps = store_maps({c, all.type, rows, all.n, ldc}, layout);

  const auto units = [](std::int64_t length, int block, int cluster) {
    return static_cast<int>(ceil_div(length, std::int64_t{block} * cluster));
  };
  const int units_m = units(rows, variant.block_m, variant.cluster_m);
  const gemm_kernel::Problem problem{
      .c = c,
      .bias = all.bias,
      .ldc = ldc,
      .m = static_cast<int>(rows),
      .n = static_cast<int>(all.n),
      .k = static_cast<int>(all.k),
      .units_m = units_m,
      .units_n = units(all.n, variant.block_n, variant.cluster_n),
      .band = std::clamp(variant.group_m / variant.cluster_m, 1, units_m)};
  int blocks = problem.units_m * problem.units_n * layout.cluster_blocks();
  if (variant.split_k == 1) blocks = std::min(blocks, kernel.wave_blocks());
  kernel.launch({static_cast<unsigned>(blocks)}, stream, a_maps, b_maps, c_maps, problem);
}

}  // namespace

void validate_gemm_size(std::int64_t m, std::int64_t n, std::int64_t k) {
  if (m < 0) reject("m must be at least 0, not {}", m);
  validate_side("n", n);
  validate_side("k", k);
}

void validate_gemm(const GemmArguments& arguments) {
  validate_gemm_size(arguments.m, arguments.n, arguments.k);
  gemm_op.type_index(arguments.type);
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
}

void run_gemm(Runner& runner, const GemmArguments& x, Stream stream) {
  validate_gemm(x);
  if (x.m == 0) return;
  const auto [kernel, variant] = runner.pick({x.type, {}, {x.m, x.n, x.k}});
  launch_gemm(kernel, variant.as<GemmVariant>(), x, stream);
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
