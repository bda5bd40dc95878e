#include "wavetune/grouped_gemm.hpp"

#include "ops/built_in.hpp"
#include "ops/grouped_gemm/default_rule.hpp"
#include "ops/grouped_gemm/launch.hpp"
#include "ops/grouped_gemm/moe.hpp"
#include "ops/kernel_set.hpp"
#include "ops/operands.hpp"

namespace wavetune {
namespace {

using detail::GroupedVariant;

constexpr detail::BuiltIn kGrouped{Family::Kind::grouped_gemm};

std::vector<GroupedVariant> gated(std::vector<GroupedVariant> variants) {
  for (GroupedVariant& variant : variants) variant.gated = true;
  return variants;
}

}  // namespace

class GroupedGemm::State {
 public:
  State(detail::BoundGpu bound, std::optional<Selector> table)
      : gpu(std::move(bound)),
        selector(std::move(table)),
        variants(detail::variants_of<GroupedVariant>(selector, rule)),
        plain_kernels(gpu.device(), variants),
        gated_kernels(gpu.device(), gated(variants)),
        layer_kernels(gpu.device(), detail::kMoeKernels, detail::moe_program) {}

  [[nodiscard]] std::size_t pick(const GroupedGemmArguments& x, std::int64_t tokens) const {
    if (!selector) return rule.pick(tokens);
    const std::int64_t n = detail::weight_rows(x);
    return x.expected_rows.empty()
               ? selector->select(GroupedGemmTotal{x.rows, x.experts, n, x.k}).config
               : selector->select(GroupedGemmShape{x.expected_rows, n, x.k}).config;
  }

  void multiply(const GroupedGemmArguments& x, std::int64_t tokens, Stream stream) {
    const std::size_t index = pick(x, tokens);
    detail::launch_grouped_gemm((x.swiglu ? gated_kernels : plain_kernels).at(index, x.type),
                                variants[index], x, stream);
  }

  detail::BoundGpu gpu;
  std::optional<Selector> selector;
  detail::GroupedRule rule;
  std::vector<GroupedVariant> variants;
  detail::KernelSet plain_kernels;
  detail::KernelSet gated_kernels;
  detail::KernelSet layer_kernels;
};

GroupedGemm::GroupedGemm() {
  const detail::BoundGpu gpu;
  state_ = std::make_shared<State>(gpu, kGrouped.usual_table(gpu.device()));
}

GroupedGemm::GroupedGemm(const std::filesystem::path& table) {
  Selector selector = Selector::load(table);
  const detail::BoundGpu gpu;
  state_ = std::make_shared<State>(gpu, kGrouped.adopt(std::move(selector), table, gpu.device()));
}

GroupedGemm::GroupedGemm(Untuned /*tag*/)
    : state_(std::make_shared<State>(detail::BoundGpu(), std::nullopt)) {}

void GroupedGemm::operator()(const GroupedGemmArguments& arguments, Stream stream) const {
  detail::validate_grouped_gemm(arguments);
  if (arguments.rows == 0) return;
  state_->gpu.require_current("GroupedGemm");
  state_->multiply(arguments, detail::usual_tokens(arguments.rows, arguments.experts), stream);
}

void GroupedGemm::operator()(const MoeArguments& arguments, Stream stream) const {
  detail::validate_moe(arguments);
  if (arguments.tokens == 0) return;
  state_->gpu.require_current("GroupedGemm");
  const detail::MoeSteps steps(arguments);
  steps.dispatch(state_->layer_kernels.at(detail::kDispatchKernel, arguments.type), stream);
  state_->multiply(steps.gate_and_up(), arguments.tokens, stream);
  state_->multiply(steps.down(), arguments.tokens, stream);
  steps.combine(state_->layer_kernels.at(detail::kCombineKernel, arguments.type), stream);
}

void GroupedGemm::warm_up(DataType type) const {
  detail::validate_element(GroupedVariant::kTitle, type);
  state_->gpu.require_current("GroupedGemm");
  state_->plain_kernels.load_all(type);
  state_->gated_kernels.load_all(type);
  state_->layer_kernels.load_all(type);
}

Config GroupedGemm::config(const GroupedGemmArguments& arguments) const {
  detail::validate_grouped_size(arguments);
  const std::int64_t tokens = detail::usual_tokens(arguments.rows, arguments.experts);
  return state_->variants[state_->pick(arguments, tokens)].config();
}

void grouped_gemm(const GroupedGemmArguments& arguments, Stream stream) {
  detail::validate_grouped_gemm(arguments);
  if (arguments.rows > 0) detail::of_current_context<GroupedGemm>()(arguments, stream);
}

void moe(const MoeArguments& arguments, Stream stream) {
  detail::validate_moe(arguments);
  if (arguments.tokens > 0) detail::of_current_context<GroupedGemm>()(arguments, stream);
}

}  // namespace wavetune
