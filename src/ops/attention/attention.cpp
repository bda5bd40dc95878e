#include "wavetune/attention.hpp"

#include "ops/attention/default_rule.hpp"
#include "ops/attention/launch.hpp"
#include "ops/built_in.hpp"
#include "ops/kernel_set.hpp"
#include "ops/operands.hpp"

namespace wavetune {
namespace {

using detail::AttentionVariant;
using detail::BuiltIn;

using FindTable = std::function<std::optional<Selector>(const BuiltIn&)>;

/// All that serves one head size.
struct HeadSize {
  HeadSize(const detail::Device& device, int head_dim, const FindTable& find_table)
      : selector(find_table({Family::Kind::attention, head_dim})),
        rule(device, head_dim),
        variants(detail::variants_of(selector, rule, AttentionVariant{.head_dim = head_dim})),
        kernels(device, variants) {}

  [[nodiscard]] std::size_t pick(const AttentionArguments& x) const {
    const std::int64_t keys = detail::longest(x.keys, x.kv_len);
    const std::int64_t queries = detail::longest(x.queries, x.q_len);
    // Queries that see no key cost next to nothing.
    const AttentionShape shape{
        x.batch, x.heads,    x.kv_heads, x.causal ? std::min(queries, keys) : queries,
        keys,    x.head_dim, x.causal};
    return selector ? selector->select(shape).config : rule.pick(shape);
  }

  std::optional<Selector> selector;
  detail::AttentionRule rule;
  std::vector<AttentionVariant> variants;
  detail::KernelSet kernels;
};

}  // namespace

class Attention::State {
 public:
  State(detail::BoundGpu bound, const FindTable& find_table)
      : gpu(std::move(bound)),
        narrow(gpu.device(), 64, find_table),
        wide(gpu.device(), 128, find_table) {}

  HeadSize& of(std::int64_t head_dim) { return head_dim == 64 ? narrow : wide; }

  detail::BoundGpu gpu;
  HeadSize narrow;
  HeadSize wide;
};

Attention::Attention() {
  const detail::BoundGpu gpu;
  state_ = std::make_shared<State>(
      gpu, [&](const BuiltIn& kernel) { return kernel.usual_table(gpu.device()); });
}

Attention::Attention(const std::filesystem::path& table) {
  const Selector selector = Selector::load(table);
  const detail::BoundGpu gpu;
  const int head_dim = BuiltIn::of(selector, gpu.device()).head_dim;
  state_ = std::make_shared<State>(gpu, [&](const BuiltIn& kernel) {
    return kernel.head_dim == head_dim ? kernel.adopt(selector, table, gpu.device())
                                       : kernel.usual_table(gpu.device());
  });
}

Attention::Attention(Untuned /*tag*/)
    : state_(std::make_shared<State>(detail::BoundGpu(),
                                     [](const BuiltIn&) { return std::nullopt; })) {}

void Attention::operator()(const AttentionArguments& arguments, Stream stream) const {
  detail::validate_attention(arguments);
  if (detail::is_empty(arguments)) return;
  state_->gpu.require_current("Attention");
  HeadSize& size = state_->of(arguments.head_dim);
  const std::size_t index = size.pick(arguments);
  detail::launch_attention(size.kernels.at(index, arguments.type), size.variants[index], arguments,
                           stream);
}

void Attention::warm_up(std::int64_t head_dim, DataType type) const {
  detail::validate_head_dim(head_dim);
  detail::validate_element(AttentionVariant::kTitle, type);
  state_->gpu.require_current("Attention");
  state_->of(head_dim).kernels.load_all(type);
}

Config Attention::config(const AttentionArguments& arguments) const {
  detail::validate_attention_size(arguments);
  const HeadSize& size = state_->of(arguments.head_dim);
  return size.variants[size.pick(arguments)].config();
}

void attention(const AttentionArguments& arguments, Stream stream) {
  detail::validate_attention(arguments);
  if (!detail::is_empty(arguments)) detail::of_current_context<Attention>()(arguments, stream);
}

}  // namespace wavetune
