#include "ops/gemm/launch.hpp"

#include "cuda/memory.hpp"
#include "cuda/tensor_map.hpp"
#include "select/fail.hpp"
#include "select/numbers.hpp"

namespace wavetune::detail {
namespace {

/// TMA's coordinates are 32-bit, and a tile may start a little past the edge.
constexpr std::int64_t kLongestSide = std::int64_t{1} << 30;
/// TMA's strides have 40 bits.
constexpr std::int64_t kLongestStride = (std::int64_t{1} << 39) - 8;
constexpr std::int64_t kMostBlocks = std::int64_t{1} << 30;

std::int64_t stride_or(std::int64_t stride, std::int64_t packed) {
  return stride == 0 ? packed : stride;
}

void validate_side(const char* name, std::int64_t value) {
  if (value < 8 || value > kLongestSide || value % 8 != 0) {
    reject("{} must be a multiple of 8 from 8 to 2^30 (TMA moves rows of 16 bytes), not {}", name,
           value);
  }
}

void validate_address(const char* name, const void* data, unsigned alignment) {
  if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    reject("{} must be {}-byte aligned, but is at {}", name, alignment, data);
  }
}

void validate_matrix(const char* name, const void* data, std::int64_t stride, std::int64_t width) {
  if (data == nullptr) reject("{} is null", name);
  validate_address(name, data, 16);
  if (stride != 0 && (stride < width || stride > kLongestStride || stride % 8 != 0)) {
    reject("ld{} must be 0, or a multiple of 8 from the row's length ({}) to below 2^39, not {}",
           name, width, stride);
  }
}

/// As in sm90/copy.cuh.
struct BoxMaps {
  TensorMap whole;
  TensorMap edge;
};

/// For `length` cut into boxes of `box`. The kernel prefetches both maps, so one that is not needed
/// is a copy of the other.
template <typename MakeMap>
BoxMaps box_maps(std::int64_t length, int box, const MakeMap& make_map) {
  const TensorMap whole = make_map(static_cast<int>(std::min<std::int64_t>(length, box)));
  const auto rest = static_cast<int>(length % box);
  return {whole, rest == 0 || length < box ? whole : make_map(rest)};
}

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
  auto* const c = static_cast<std::uint16_t*>(all.c) + first * ldc;
  const gemm_kernel::Layout layout = variant.layout();
  const BoxMaps a_maps =
      load_maps({static_cast<const std::uint16_t*>(all.a) + first * lda, rows, all.k, lda},
                variant.block_m / variant.cluster_n);
  const BoxMaps b_maps = load_maps({all.b, all.n, all.k, stride_or(all.ldb, all.k)},
                                   variant.block_n / variant.cluster_m);
  const BoxMaps c_maps = store_maps({c, rows, all.n, ldc}, layout);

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

void require_hopper(const Device& device) {
  if (device.architecture != "sm_90") {
    fail("the built-in GEMM needs a Hopper GPU (sm_90, such as an H100 or H200); {} is {}",
         device.name, device.architecture);
  }
}

void validate_gemm_size(std::int64_t m, std::int64_t n, std::int64_t k) {
  if (m < 0) reject("m must be at least 0, not {}", m);
  validate_side("n", n);
  validate_side("k", k);
}

void validate_gemm_type(DataType type) {
  if (type != DataType::bf16 && type != DataType::fp16) {
    reject("the GEMM takes bf16 or fp16, not {}", type_name(type));
  }
}

void validate_gemm(const GemmArguments& arguments) {
  validate_gemm_size(arguments.m, arguments.n, arguments.k);
  validate_gemm_type(arguments.type);
  if (arguments.m == 0) return;  // Frameworks give empty tensors a null address.
  validate_matrix("a", arguments.a, arguments.lda, arguments.k);
  validate_matrix("b", arguments.b, arguments.ldb, arguments.k);
  validate_matrix("c", arguments.c, arguments.ldc, arguments.n);
  validate_address("bias", arguments.bias, 4);
  const std::int64_t stride =
      std::max(stride_or(arguments.lda, arguments.k), stride_or(arguments.ldc, arguments.n));
  if (arguments.m > (std::int64_t{1} << 56) / stride) {
    reject("m = {} rows of {} elements exceed any address space", arguments.m, stride);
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
