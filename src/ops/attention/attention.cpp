#include "wavetune/attention.hpp"

#include "ops/attention/launch.hpp"

namespace wavetune {

class Attention::State : public detail::Runner {
 public:
  using Runner::Runner;
};

Attention::Attention() : state_(std::make_shared<State>(detail::attention_op)) {}
Attention::Attention(const std::filesystem::path& table)
    : state_(std::make_shared<State>(detail::attention_op, table)) {}
Attention::Attention(Untuned tag) : state_(std::make_shared<State>(detail::attention_op, tag)) {}

void Attention::operator()(const AttentionArguments& arguments, Stream stream) const {
  detail::run_attention(*state_, arguments, stream);
}

void Attention::warm_up(std::int64_t head_dim, DataType type) const {
  state_->warm_up(type, {{"head_dim", head_dim}});
}

Config Attention::config(const AttentionArguments& arguments) const {
  detail::validate_attention_size(arguments);
  return state_->config(detail::problem_of(arguments, DataType::bf16));
}

void attention(const AttentionArguments& arguments, Stream stream) {
  detail::validate_attention(arguments);
  if (!detail::is_empty(arguments)) detail::of_current_context<Attention>()(arguments, stream);
}

}  // namespace wavetune
