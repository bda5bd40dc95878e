#include "ops/grouped_gemm/moe.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cuda/sources.hpp"
#include "moe/layout.hpp"
#include "ops/grouped_gemm/gate.hpp"
#include "ops/grouped_gemm/launch.hpp"
#include "ops/operands.hpp"

namespace wavetune {
namespace detail {
namespace {

/// Keeps a row within the grid of the combining kernel, and the workspace's size within 63 bits.
constexpr std::int64_t kWidestRow = std::int64_t{1} << 24;

enum Helper : std::uint8_t { kSort, kCombine, kGather };

bool is_fp8(const MoeArguments& x) { return x.gate_up_scales.data != nullptr; }

/// Byte offsets in the workspace, after the experts' ends.
struct Parts {
  std::int64_t places;
  std::int64_t row_weights;
  /// The gathered rows, and later the down product's results.
  std::int64_t sorted;
  std::int64_t activations;
  /// The activations in FP8.
  std::int64_t quantized;
  std::int64_t end;
};

Parts parts_of(const MoeArguments& x) {
  constexpr std::int64_t kLine = 256;
  const std::int64_t pairs = x.tokens * x.top_k;
  const auto wide = [&](std::int64_t columns) { return round_up(pairs * columns * 2, kLine); };
  const auto narrow = [&](std::int64_t columns) {
    return is_fp8(x) ? QuantizedRows::bytes(pairs, columns) : 0;
  };
  const std::int64_t places = round_up(x.experts * 4, kLine);
  const std::int64_t row_weights = places + round_up(pairs * 4, kLine);
  const std::int64_t sorted = row_weights + round_up(pairs * 4, kLine);
  const std::int64_t activations = sorted + std::max(wide(x.hidden), narrow(x.hidden));
  const std::int64_t quantized = activations + pairs * x.width * 2;
  return {places, row_weights, sorted, activations, quantized, quantized + narrow(x.width)};
}

void validate_moe_size(const MoeArguments& x) {
  validate_count("experts", x.experts, 1, grouped_kernel::kMostExperts);
  validate_count("top_k", x.top_k, 1, grouped_kernel::kMostExperts);
  validate_count("tokens", x.tokens, 0, kLongestSide / x.top_k);
  for (const auto& [name, value] : {std::pair{"hidden", x.hidden}, {"width", x.width}}) {
    validate_side(name, value);
    validate_count(name, value, kSideMultiple, kWidestRow);
  }
}

void validate_fp8(const MoeArguments& x) {
  validate_fp8_side("hidden", x.hidden);
  validate_fp8_side("width", x.width);
  validate_weight_scales("gate_up_scales", x.gate_up_scales);
  validate_weight_scales("down_scales", x.down_scales);
  validate_quantization("x_quantization", x.x_quantization);
  if (x.x_quantization.done) validate_fp8_side("ldx", x.ldx);
  if (x.gated_quantization.done) reject("gated_quantization cannot be done before the call");
  validate_quantization("gated_quantization", x.gated_quantization);
}

template <typename Element = void>
Element* part(const MoeArguments& x, std::int64_t offset) {
  return reinterpret_cast<Element*>(static_cast<std::byte*>(x.workspace) + offset);
}

/// The gate and up product, with the tokens for its rows, then the down product.
std::array<GroupedGemmArguments, 2> products_of(const MoeArguments& x) {
  const Parts parts = parts_of(x);
  void* const sorted = part(x, parts.sorted);
  void* const activations = part(x, parts.activations);
  const auto* const ends = part<std::int32_t>(x, 0);
  const std::int64_t rows = x.tokens * x.top_k;
  return {{{x.x, x.w_gate_up, activations, ends, x.experts, rows, x.width, x.hidden, x.type, true,
            x.ldx},
           {activations, x.w_down, sorted, ends, x.experts, rows, x.hidden, x.width, x.type}}};
}

/// With a few rows for each expert, gathering hides behind the loads of the weights. With tall
/// tiles it would double the product's time, so a kernel of its own does it.
bool gathers_in_product(const MoeArguments& x) {
  constexpr std::int64_t kMostElements = std::int64_t{8} << 32;
  return !is_fp8(x) && x.tokens * x.top_k <= 4 * x.experts &&
         stride_or(x.ldx, x.hidden) < kMostElements / x.tokens;
}

/// The same in FP8, where each block quantises its rows anew, and so keeps up with fewer.
bool quantizes_in_product(const MoeArguments& x, const GroupedVariant& variant,
                          const Quantization& how) {
  return is_fp8(x) && x.tokens <= 2 && can_quantize(variant, how);
}

/// The rows' tokens lie where the down product will write. A few pairs need none, and no launch to
/// sort them.
grouped_kernel::Routing routing_of(const MoeArguments& x) {
  using grouped_kernel::kFewPairs;
  using grouped_kernel::WeightType;
  const std::int64_t pairs = x.tokens * x.top_k;
  const bool few = pairs <= kFewPairs && x.experts <= grouped_kernel::kMostExperts - kFewPairs;
  return {.ids = x.topk_ids,
          .weights = x.topk_weights,
          .ends = part<std::int32_t>(x, 0),
          .places = part<std::int32_t>(x, parts_of(x).places),
          .tokens = few ? nullptr : part<std::int32_t>(x, parts_of(x).sorted),
          .row_weights = part<float>(x, parts_of(x).row_weights),
          .weight_type = x.weights_type == DataType::fp32   ? WeightType::fp32
                         : x.weights_type == DataType::bf16 ? WeightType::bf16
                                                            : WeightType::fp16,
          .wide_ids = x.id_bytes == 8 ? 1 : 0,
          .pairs = static_cast<int>(pairs),
          .top_k = static_cast<int>(x.top_k),
          .experts = static_cast<int>(x.experts)};
}

/// Starts the gate and up product, and points `down` at its results in FP8. A tile that spans a
/// block of scales quantises them itself; after any other, a kernel of its own does.
void multiply_and_quantize(Runner& runner, const MoeArguments& x, const ProductKernel& first,
                           GroupedGemmArguments gate_up, Fusions fusions,
                           GroupedGemmArguments& down, Stream stream) {
  const Quantization& how = x.gated_quantization;
  const QuantizedRows rows(part(x, parts_of(x).quantized), down.rows, x.width, how);
  const bool fused = how.scales.per == Scales::Per::block &&
                     first.second.block_n == grouped_kernel::kQuantizingRows;
  if (fused) {
    gate_up.c = rows.data;
    fusions.c_scales = rows.scales;
    fusions.powers_of_two = how.powers_of_two;
  }
  launch_grouped_gemm(first.first, first.second, gate_up, stream, fusions);
  if (!fused) {
    launch_gather(runner.helper(kGather, x.type),
                  {gate_up.c, rows.data, down.rows, x.width, x.type, rows.scales}, &how, stream);
  }
  down.a = rows.data;
  down.a_scales = rows.scales;
}

void combine(const CompiledKernel& kernel, const MoeArguments& x, Stream stream) {
  kernel.launch({static_cast<unsigned>(x.tokens),
                 static_cast<unsigned>(ceil_div(x.hidden / 8, moe_kernel::kCombineThreads))},
                stream,
                moe_kernel::Combine{.sorted = part(x, parts_of(x).sorted),
                                    .places = part<std::int32_t>(x, parts_of(x).places),
                                    .out = x.out,
                                    .ldo = stride_or(x.ldo, x.hidden),
                                    .top_k = static_cast<int>(x.top_k),
                                    .hidden = static_cast<int>(x.hidden)});
}

}  // namespace

std::vector<Program> moe_programs(DataType type) {
  if (type == DataType::fp8) return {};
  Program combining = embedded_program("moe/moe.cu", "wavetune_moe_combine");
  combining.defines["ELEMENT"] = type_name(type);
  combining.threads = moe_kernel::kCombineThreads;
  combining.overlaps_previous = true;
  Program sorting = combining;
  sorting.entry = "wavetune_moe_sort";
  sorting.threads = moe_kernel::kSortThreads;
  sorting.cluster_blocks = moe_kernel::kSortBlocks;
  return {sorting, combining, gather_program(type)};
}

void validate_moe(const MoeArguments& x) {
  validate_moe_size(x);
  validate_result_type(grouped_gemm_op.title, x.type);
  if (x.weights_type != DataType::fp32 && x.weights_type != x.type) {
    reject("topk_weights must be fp32 or {}, not {}", type_name(x.type), type_name(x.weights_type));
  }
  if (x.id_bytes != 4 && x.id_bytes != 8) reject("id_bytes must be 4 or 8, not {}", x.id_bytes);
  validate_gate(x.gate);
  if (x.tokens == 0) return;
  validate_address("b_gate_up", x.b_gate_up, 2);
  validate_address("b_down", x.b_down, 2);
  validate_array("x", x.x);
  validate_array("w_gate_up", x.w_gate_up);
  validate_array("w_down", x.w_down);
  validate_array("topk_ids", x.topk_ids, x.id_bytes);
  validate_array("topk_weights", x.topk_weights, element_bytes(x.weights_type));
  validate_array("out", x.out);
  validate_stride("ldx", x.ldx, x.hidden);
  validate_stride("ldo", x.ldo, x.hidden);
  validate_workspace(x.workspace, x.workspace_bytes, parts_of(x).end, "moe_workspace_bytes");
  if (is_fp8(x) || x.down_scales.data != nullptr || is_set(x.x_quantization) ||
      is_set(x.gated_quantization)) {
    validate_fp8(x);
  }
  std::ranges::for_each(products_of(x), validate_grouped_gemm);
}

void launch_moe(Runner& runner, const MoeArguments& x, Stream stream,
                const std::function<ProductKernel(const GroupedGemmArguments&)>& pick) {
  auto [gate_up, down] = products_of(x);
  gate_up.b_scales = x.gate_up_scales;
  down.b_scales = x.down_scales;
  const auto [first, first_variant] = pick(gate_up);
  const auto [second, second_variant] = pick(down);

  const grouped_kernel::Routing routing = routing_of(x);
  if (routing.tokens != nullptr) {
    runner.helper(kSort, x.type).launch({moe_kernel::kSortBlocks}, stream, routing);
  }
  Fusions fusions{.bias = x.b_gate_up,
                  .interleaved = x.interleaved,
                  .gate = x.gate,
                  .rounded = grouped_kernel::Rounded::products_and_silu};
  if (gathers_in_product(x)) {
    fusions.routing = routing;
  } else if (quantizes_in_product(x, first_variant, x.x_quantization)) {
    fusions.routing = routing;
    fusions.a_quantization = x.x_quantization;
  } else {
    gate_up.a = down.c;
    gate_up.lda = 0;
    if (is_fp8(x)) {
      gate_up.a_scales = QuantizedRows(down.c, down.rows, x.hidden, x.x_quantization).scales;
    }
    launch_gather(runner.helper(kGather, x.type),
                  {x.x, down.c, x.tokens, x.hidden, x.type, gate_up.a_scales, false, x.ldx},
                  is_fp8(x) ? &x.x_quantization : nullptr, stream, routing);
  }
  Fusions last{.bias = x.b_down, .settled = true, .row_weights = routing.row_weights};
  if (quantizes_in_product(x, second_variant, x.gated_quantization)) {
    last.a_quantization = x.gated_quantization;
  }
  if (is_fp8(x) && last.a_quantization.done) {
    multiply_and_quantize(runner, x, {first, first_variant}, gate_up, fusions, down, stream);
  } else {
    launch_grouped_gemm(first, first_variant, gate_up, stream, fusions);
  }
  launch_grouped_gemm(second, second_variant, down, stream, last);
  combine(runner.helper(kCombine, x.type), x, stream);
}

void run_moe(Runner& runner, const MoeCall& x, Stream stream) {
  validate_moe(x);
  if (x.tokens == 0) return;
  launch_moe(runner, x, stream, [&](const GroupedGemmArguments& product) -> ProductKernel {
    Problem problem = problem_of(product, product.swiglu ? x.config : x.down_config);
    // The default rule goes by tokens, which it finds from the rows.
    if (!runner.table(problem)) problem.point[1] = x.tokens * usual_top_k(x.experts);
    const auto [kernel, variant] = runner.pick(problem);
    return {kernel, variant.as<GroupedVariant>()};
  });
}

}  // namespace detail

std::int64_t moe_workspace_bytes(const MoeArguments& arguments) {
  detail::validate_moe_size(arguments);
  return detail::parts_of(arguments).end;
}

}  // namespace wavetune
