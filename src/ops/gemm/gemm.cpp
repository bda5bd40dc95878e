#include "wavetune/gemm.hpp"

#include "ops/built_in.hpp"
#include "ops/gemm/default_rule.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/kernel_set.hpp"
#include "ops/operands.hpp"

namespace wavetune {
namespace {

constexpr detail::BuiltIn kGemm{Family::Kind::gemm};

}  // namespace

class Gemm::State {
 public:
  State(detail::BoundGpu bound, std::optional<Selector> table)
      : gpu(std::move(bound)),
        selector(std::move(table)),
        rule(gpu.device()),
        variants(detail::variants_of<detail::GemmVariant>(selector, rule)),
        kernels(gpu.device(), variants) {}

  [[nodiscard]] std::size_t pick(std::int64_t m, std::int64_t n, std::int64_t k) const {
    return selector ? selector->select(GemmShape{m, n, k}).config : rule.pick(m, n, k);
  }

  detail::BoundGpu gpu;
  std::optional<Selector> selector;
  detail::DefaultRule rule;
  std::vector<detail::GemmVariant> variants;
  detail::KernelSet kernels;
};

Gemm::Gemm() {
  const detail::BoundGpu gpu;
  state_ = std::make_shared<State>(gpu, kGemm.usual_table(gpu.device()));
}

Gemm::Gemm(const std::filesystem::path& table) {
  Selector selector = Selector::load(table);
  const detail::BoundGpu gpu;
  state_ = std::make_shared<State>(gpu, kGemm.adopt(std::move(selector), table, gpu.device()));
}

Gemm::Gemm(Untuned /*tag*/) : state_(std::make_shared<State>(detail::BoundGpu(), std::nullopt)) {}

void Gemm::operator()(const GemmArguments& arguments, Stream stream) const {
  detail::validate_gemm(arguments);
  if (arguments.m == 0) return;
  state_->gpu.require_current("Gemm");
  const std::size_t index = state_->pick(arguments.m, arguments.n, arguments.k);
  detail::launch_gemm(state_->kernels.at(index, arguments.type), state_->variants[index], arguments,
                      stream);
}

void Gemm::warm_up(DataType type) const {
  detail::validate_element(detail::GemmVariant::kTitle, type);
  state_->gpu.require_current("Gemm");
  state_->kernels.load_all(type);
}

Config Gemm::config(std::int64_t m, std::int64_t n, std::int64_t k) const {
  detail::validate_gemm_size(m, n, k);
  return state_->variants[state_->pick(m, n, k)].config();
}

void gemm(const GemmArguments& arguments, Stream stream) {
  detail::validate_gemm(arguments);
  if (arguments.m > 0) detail::of_current_context<Gemm>()(arguments, stream);
}

}  // namespace wavetune
