#include "wavetune/attention.hpp"

#include "ops/attention/launch.hpp"

namespace wavetune {

using detail::Runner;

Attention::Attention() : runner_(std::make_shared<Runner>(detail::attention_op)) {}
Attention::Attention(const std::filesystem::path& table)
    : runner_(std::make_shared<Runner>(detail::attention_op, table)) {}
Attention::Attention(Untuned tag) : runner_(std::make_shared<Runner>(detail::attention_op, tag)) {}

void Attention::operator()(const AttentionArguments& arguments, Stream stream) const {
  detail::run_attention(*runner_, arguments, stream);
}

void Attention::warm_up(std::int64_t head_dim, DataType type) const {
  runner_->warm_up(type, {{"head_dim", head_dim}});
}

Config Attention::config(const AttentionArguments& arguments) const {
  detail::validate_attention_size(arguments);
  return runner_->config(detail::problem_of(arguments, DataType::bf16));
}

void attention(const AttentionArguments& arguments, Stream stream) {
  detail::validate_attention(arguments);
  if (!detail::is_empty(arguments)) detail::of_current_context<Attention>()(arguments, stream);
}

}  // namespace wavetune
