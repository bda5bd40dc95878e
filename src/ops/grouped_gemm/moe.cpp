#include "ops/grouped_gemm/moe.hpp"

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "cuda/memory.hpp"
#include "cuda/sources.hpp"
#include "moe/layout.hpp"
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
  const std::int64_t activations = sorted + round_up(pairs * x.hidden * 2, kLine);
  return {places, sorted, activations, activations + pairs * x.width * 2};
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

}  // namespace

Program moe_program(std::size_t kernel, DataType type) {
  const bool dispatch = kernel == kDispatchKernel;
  Program program =
      embedded_program("moe/moe.cu", dispatch ? "wavetune_moe_dispatch" : "wavetune_moe_combine");
  program.defines["ELEMENT"] = type_name(type);
  program.threads = dispatch ? moe_kernel::kDispatchThreads : moe_kernel::kCombineThreads;
  return program;
}

void validate_moe(const MoeArguments& x) {
  validate_moe_size(x);
  validate_element("the expert layer", x.type);
  if (x.weights_type != DataType::fp32 && x.weights_type != x.type) {
    reject("topk_weights must be fp32 or {}, not {}", type_name(x.type), type_name(x.weights_type));
  }
  if (x.id_bytes != 4 && x.id_bytes != 8) reject("id_bytes must be 4 or 8, not {}", x.id_bytes);
  if (x.tokens == 0) return;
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
  const MoeSteps steps(x);
  validate_grouped_gemm(steps.gate_and_up());
  validate_grouped_gemm(steps.down());
}

MoeSteps::MoeSteps(const MoeArguments& arguments)
    : layer_(arguments), ends_(static_cast<std::int32_t*>(arguments.workspace)) {
  const Parts parts = parts_of(arguments);
  auto* const base = static_cast<std::byte*>(arguments.workspace);
  places_ = reinterpret_cast<std::int32_t*>(base + parts.places);
  sorted_ = base + parts.sorted;
  activations_ = base + parts.activations;
}

void MoeSteps::dispatch(const CompiledKernel& kernel, Stream stream) const {
  // Few pairs are spread thinly, as one SM alone is slow to copy.
  constexpr std::int64_t kFewestPairsPerBlock = 8;
  const std::int64_t pairs = layer_.tokens * layer_.top_k;
  const std::int64_t blocks =
      std::min<std::int64_t>(ceil_div(pairs, kFewestPairsPerBlock), kernel.wave_blocks());
  kernel.launch({static_cast<unsigned>(blocks)}, stream,
                moe_kernel::Dispatch{.x = layer_.x,
                                     .ids = layer_.topk_ids,
                                     .sorted = sorted_,
                                     .ends = ends_,
                                     .places = places_,
                                     .ldx = stride_or(layer_.ldx, layer_.hidden),
                                     .wide_ids = layer_.id_bytes == 8 ? 1 : 0,
                                     .pairs = static_cast<int>(pairs),
                                     .top_k = static_cast<int>(layer_.top_k),
                                     .experts = static_cast<int>(layer_.experts),
                                     .hidden = static_cast<int>(layer_.hidden)});
}

GroupedGemmArguments MoeSteps::gate_and_up() const {
  return {.a = sorted_,
          .b = layer_.w_gate_up,
          .c = activations_,
          .ends = ends_,
          .experts = layer_.experts,
          .rows = layer_.tokens * layer_.top_k,
          .n = layer_.width,
          .k = layer_.hidden,
          .type = layer_.type,
          .swiglu = true};
}

GroupedGemmArguments MoeSteps::down() const {
  GroupedGemmArguments product = gate_and_up();
  product.a = activations_;
  product.b = layer_.w_down;
  product.c = sorted_;
  product.swiglu = false;
  std::swap(product.n, product.k);
  return product;
}

void MoeSteps::combine(const CompiledKernel& kernel, Stream stream) const {
  const std::int64_t stretches = ceil_div(layer_.hidden / 8, moe_kernel::kCombineThreads);
  kernel.launch({static_cast<unsigned>(layer_.tokens), static_cast<unsigned>(stretches)}, stream,
                moe_kernel::Combine{.sorted = sorted_,
                                    .places = places_,
                                    .weights = layer_.topk_weights,
                                    .out = layer_.out,
                                    .ldo = stride_or(layer_.ldo, layer_.hidden),
                                    .float_weights = layer_.weights_type == DataType::fp32 ? 1 : 0,
                                    .top_k = static_cast<int>(layer_.top_k),
                                    .hidden = static_cast<int>(layer_.hidden)});
}

}  // namespace detail

std::int64_t moe_workspace_bytes(const MoeArguments& arguments) {
  detail::validate_moe_size(arguments);
  return detail::parts_of(arguments).end;
}

}  // namespace wavetune
