#include "wavetune/paged_attention.hpp"

#include "ops/paged_attention/op.hpp"

namespace wavetune {

using detail::Runner;

struct PagedPlan::State {
  std::shared_ptr<detail::Runner> runner;
  detail::PagedRun run;
};

PagedPlan::PagedPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

std::int64_t PagedPlan::schedule_bytes() const { return state_->run.launch().schedule_bytes(); }
std::int64_t PagedPlan::workspace_bytes() const { return state_->run.launch().workspace_bytes(); }
Config PagedPlan::config() const { return state_->run.launch().variant().config(); }

void PagedPlan::schedule(const std::int32_t* query_starts, const std::int32_t* kv_lens,
                         void* schedule, Stream stream) const {
  state_->run.schedule(query_starts, kv_lens, schedule, stream);
}

void PagedPlan::attend(const PagedLayer& layer, Stream stream) const {
  state_->run.attend(layer, stream);
}

PagedAttention::PagedAttention() : runner_(std::make_shared<Runner>(detail::paged_attention_op)) {}
PagedAttention::PagedAttention(const std::filesystem::path& table)
    : runner_(std::make_shared<Runner>(detail::paged_attention_op, table)) {}
PagedAttention::PagedAttention(Untuned tag)
    : runner_(std::make_shared<Runner>(detail::paged_attention_op, tag)) {}

PagedPlan PagedAttention::plan(const PagedBatch& batch) const {
  return PagedPlan(
      std::make_shared<PagedPlan::State>(PagedPlan::State{runner_, {*runner_, batch}}));
}

void PagedAttention::warm_up(std::int64_t head_dim, DataType type) const {
  runner_->warm_up(type, {{"head_dim", head_dim}});
}

}  // namespace wavetune
