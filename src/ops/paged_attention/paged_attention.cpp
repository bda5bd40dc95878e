#include "wavetune/paged_attention.hpp"

#include "cuda/compiler.hpp"
#include "ops/operands.hpp"
#include "ops/paged_attention/default_rule.hpp"
#include "ops/paged_attention/launch.hpp"
#include "ops/runner.hpp"

namespace wavetune {
namespace detail {

const Op& paged_attention_op = register_op(
    {.name = "paged_attention", .title = PagedVariant::kTitle, .helpers = [](DataType type) {
       return std::vector{paged_schedule_program(), paged_merge_program(type)};
     }});

/// The kernels of one context.
class PagedKernels {
 public:
  /// By type.
  using Main = std::array<Runner::Kernel, 2>;

  const CompiledKernel& schedule() { return runner.helper(0, DataType::bf16); }
  const CompiledKernel& merge(DataType type) { return runner.helper(1, type); }
  const CompiledKernel& load(Main& main, DataType type) const {
    return runner.load(main.at(paged_attention_op.type_index(type)));
  }

  Main& of(const PagedVariant& variant) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = variants_.try_emplace(variant);
    for (std::size_t i = 0; is_new && i < entry->second.size(); ++i) {
      entry->second[i].program = [=, this] {
        return variant.program(runner.device(), paged_attention_op.types[i]);
      };
    }
    return entry->second;
  }

  Runner runner{paged_attention_op};

 private:
  std::mutex mutex_;
  std::map<PagedVariant, Main> variants_;
};

struct PagedPlanState {
  std::shared_ptr<PagedKernels> kernels;
  PagedKernels::Main& main;
  PagedLaunch launch;
};

}  // namespace detail

using detail::PagedRule;
using detail::PagedVariant;

PagedPlan::PagedPlan(std::shared_ptr<const detail::PagedPlanState> state)
    : state_(std::move(state)) {}

std::int64_t PagedPlan::schedule_bytes() const { return state_->launch.schedule_bytes(); }
std::int64_t PagedPlan::workspace_bytes() const { return state_->launch.workspace_bytes(); }
Config PagedPlan::config() const { return state_->launch.variant().config(); }

void PagedPlan::schedule(const std::int32_t* query_starts, const std::int32_t* kv_lens,
                         void* schedule, Stream stream) const {
  if (detail::is_empty(state_->launch.batch())) return;
  detail::validate_array("query_starts", query_starts, 4);
  detail::validate_array("kv_lens", kv_lens, 4);
  detail::validate_array("schedule", schedule);
  state_->kernels->schedule().launch({}, stream,
                                     state_->launch.scheduling(query_starts, kv_lens, schedule));
}

void PagedPlan::attend(const PagedLayer& layer, Stream stream) const {
  if (detail::is_empty(state_->launch.batch())) return;
  detail::validate_paged_layer(state_->launch.batch(), layer);
  state_->launch.attend(state_->kernels->load(state_->main, layer.type),
                        state_->kernels->merge(layer.type), layer, stream);
}

class PagedAttention::State {
 public:
  [[nodiscard]] std::shared_ptr<const detail::PagedPlanState> plan(
      const PagedBatch& batch, const PagedVariant& variant) const {
    return std::make_shared<detail::PagedPlanState>(detail::PagedPlanState{
        kernels, kernels->of(variant), {kernels->runner.device(), variant, batch}});
  }

  std::shared_ptr<detail::PagedKernels> kernels = std::make_shared<detail::PagedKernels>();
};

PagedAttention::PagedAttention() : state_(std::make_shared<State>()) {}
PagedAttention::PagedAttention(Untuned /*tag*/) : state_(std::make_shared<State>()) {}

PagedPlan PagedAttention::plan(const PagedBatch& batch) const {
  detail::validate_paged_batch(batch);
  const PagedRule rule(static_cast<int>(batch.head_dim));
  return PagedPlan(state_->plan(batch, rule.variants()[rule.pick(batch)]));
}

PagedPlan PagedAttention::plan(const PagedBatch& batch, const Config& config) const {
  detail::validate_paged_batch(batch);
  const PagedVariant base{.head_dim = static_cast<int>(batch.head_dim)};
  return PagedPlan(state_->plan(batch, base.with(config)));
}

void PagedAttention::warm_up(std::int64_t head_dim, DataType type) const {
  detail::validate_paged_head_dim(head_dim);
  detail::paged_attention_op.type_index(type);
  detail::PagedKernels& kernels = *state_->kernels;
  const detail::Device& device = kernels.runner.device();
  const PagedRule rule(static_cast<int>(head_dim));
  std::vector<Program> programs{detail::paged_schedule_program(),
                                detail::paged_merge_program(type)};
  for (const PagedVariant& variant : rule.variants())
    programs.push_back(variant.program(device, type));
  // A failure is reported by the load that follows.
  detail::compile_in_parallel(programs, device.architecture,
                              [](std::size_t, const detail::Failure&) { return true; });
  kernels.schedule();
  kernels.merge(type);
  for (const PagedVariant& variant : rule.variants()) kernels.load(kernels.of(variant), type);
}

}  // namespace wavetune
