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

/// Byte offsets in the workspace, after the experts' ends.
struct Parts {
  std::int64_t places;
  std::int64_t sorted;
  std::int64_t activations;
  std::int64_t end;
};

Parts parts_of(const MoeArguments& x) {
  constexpr std::int64_t kLine = 256;
  const std::int64_t pairs = x.tokens * x.top_k;
  const std::int64_t places = round_up(x.experts * 4, kLine);
  const std::int64_t sorted = places + round_up(pairs * 4, kLine);
  const std::int64_t activations =
      sorted + round_up(pairs * x.hidden * element_bytes(x.type), kLine);
  return {places, sorted, activations, activations + pairs * x.width * element_bytes(x.type)};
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
bool gathers_in_product(const MoeArguments& x) { return x.tokens * x.top_k <= 4 * x.experts; }

/// The rows' tokens lie where the down product will write. A few pairs need none, and no launch to
/// sort them.
grouped_kernel::Routing routing_of(const MoeArguments& x) {
  using grouped_kernel::kFewPairs;
  const std::int64_t pairs = x.tokens * x.top_k;
  const bool few = pairs <= kFewPairs && x.experts <= grouped_kernel::kMostExperts - kFewPairs &&
                   gathers_in_product(x);
  return {.ids = x.topk_ids,
          .ends = part<std::int32_t>(x, 0),
          .places = part<std::int32_t>(x, parts_of(x).places),
          .tokens = few ? nullptr : part<std::int32_t>(x, parts_of(x).sorted),
          .wide_ids = x.id_bytes == 8 ? 1 : 0,
          .pairs = static_cast<int>(pairs),
          .top_k = static_cast<int>(x.top_k),
          .experts = static_cast<int>(x.experts)};
}

Grid stretches_of(const MoeArguments& x) {
  return {static_cast<unsigned>(x.tokens),
          static_cast<unsigned>(ceil_div(x.hidden / 8, moe_kernel::kCombineThreads))};
}

void gather(const CompiledKernel& kernel, const MoeArguments& x, Stream stream) {
  kernel.launch(stretches_of(x), stream,
                moe_kernel::Gather{.tokens = x.x,
                                   .places = part<std::int32_t>(x, parts_of(x).places),
                                   .sorted = part(x, parts_of(x).sorted),
                                   .ldx = stride_or(x.ldx, x.hidden),
                                   .top_k = static_cast<int>(x.top_k),
                                   .hidden = static_cast<int>(x.hidden)});
}

void combine(const CompiledKernel& kernel, const MoeArguments& x, Stream stream) {
  kernel.launch(stretches_of(x), stream,
                moe_kernel::Combine{.sorted = part(x, parts_of(x).sorted),
                                    .places = part<std::int32_t>(x, parts_of(x).places),
                                    .weights = x.topk_weights,
                                    .out = x.out,
                                    .ldo = stride_or(x.ldo, x.hidden),
                                    .float_weights = x.weights_type == DataType::fp32 ? 1 : 0,
                                    .top_k = static_cast<int>(x.top_k),
                                    .hidden = static_cast<int>(x.hidden)});
}

}  // namespace

std::vector<Program> moe_programs(DataType type) {
  Program combining = embedded_program("moe/moe.cu", "wavetune_moe_combine");
  combining.defines["ELEMENT"] = type_name(type);
  combining.threads = moe_kernel::kCombineThreads;
  combining.overlaps_previous = true;
  Program sorting = combining;
  sorting.entry = "wavetune_moe_sort";
  sorting.threads = moe_kernel::kSortThreads;
  sorting.cluster_blocks = moe_kernel::kSortBlocks;
  Program gathering = combining;
  gathering.entry = "wavetune_moe_gather";
  return {sorting, combining, gathering};
}

void validate_moe(const MoeArguments& x) {
  validate_moe_size(x);
  grouped_gemm_op.type_index(x.type);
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
  if (const std::int64_t needed = parts_of(x).end; x.workspace_bytes < needed) {
    reject("the workspace has {} bytes and needs {}; see moe_workspace_bytes", x.workspace_bytes,
           needed);
  }
  validate_array("workspace", x.workspace);
  std::ranges::for_each(products_of(x), validate_grouped_gemm);
}

void launch_moe(Runner& runner, const MoeArguments& x, Stream stream,
                const std::function<void(const GroupedGemmArguments&, const Fusions&)>& multiply) {
  const grouped_kernel::Routing routing = routing_of(x);
  if (routing.tokens != nullptr) {
    runner.helper(0, x.type).launch({moe_kernel::kSortBlocks}, stream, routing);
  }
  auto [gate_up, down] = products_of(x);
  Fusions fusions{x.b_gate_up, x.interleaved, x.gate, routing};
  if (!gathers_in_product(x)) {
    gather(runner.helper(2, x.type), x, stream);
    gate_up.a = down.c;
    gate_up.lda = 0;
    fusions.routing = {};
  }
  multiply(gate_up, fusions);
  multiply(down, {.bias = x.b_down, .settled = true});
  combine(runner.helper(1, x.type), x, stream);
}

void run_moe(Runner& runner, const MoeArguments& x, Stream stream) {
  validate_moe(x);
  if (x.tokens == 0) return;
  launch_moe(runner, x, stream, [&](const GroupedGemmArguments& product, const Fusions& fusions) {
    Problem problem = problem_of(product, x.type);
    // The default rule goes by tokens, which it finds from the rows.
    if (!runner.has_table(problem)) problem.point[1] = x.tokens * usual_top_k(x.experts);
    const auto [kernel, variant] = runner.pick(problem);
    launch_grouped_gemm(kernel, variant.as<GroupedVariant>(), product, stream, fusions);
  });
}

}  // namespace detail

std::int64_t moe_workspace_bytes(const MoeArguments& arguments) {
  detail::validate_moe_size(arguments);
  return detail::parts_of(arguments).end;
}

}  // namespace wavetune
