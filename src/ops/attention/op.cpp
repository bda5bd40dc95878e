// The description of attention.

#include "ops/attention/launch.hpp"
#include "ops/reference.hpp"

namespace wavetune::detail {
namespace {

AttentionArguments size_of(const Shape& shape) {
  return {.batch = shape[0],
          .heads = shape[1],
          .kv_heads = shape[2],
          .q_len = shape[3],
          .kv_len = shape[4],
          .head_dim = shape[5],
          .causal = shape[6] != 0};
}

/// One query over many keys; a group that fills no tile; fewer keys than a step, without a mask;
/// and enough tiles that a block takes several. Every query sees dozens of keys, so that one
/// tolerance suits all rows.
std::vector<Shape> check_shapes(std::int64_t head_dim) {
  return {{2, 6, 2, 1, 2100, head_dim, 1},
          {1, 7, 1, 150, 333, head_dim, 1},
          {3, 2, 2, 70, 45, head_dim, 0},
          {37, 4, 4, 140, 200, head_dim, 1}};
}

void reference(const Shape& shape, HostBuffers& buffers) {
  const AttentionShape x = attention_shape(shape);
  for (std::int64_t head = 0; head < x.batch * x.heads; ++head) {
    const std::int64_t queries = head * x.q_len * x.head_dim;
    const std::int64_t keys = head / (x.heads / x.kv_heads) * x.kv_len * x.head_dim;
    attend_on_host(&buffers[0][queries], &buffers[1][keys], &buffers[2][keys], &buffers[3][queries],
                   x);
  }
}

Family family(const Config& traits) {
  const std::int64_t head_dim = traits.at("head_dim");
  // To a kernel that packs heads, only their ratio and batch * kv_heads matter. Few heads in a
  // large batch make the small ratios of real models as likely as the large ones.
  return {.kind = Family::Kind::attention,
          .dimensions = {{"batch", 1, 256, 1},
                         {"heads", 1, 64, 1},
                         {"kv_heads", 1, 64, 1},
                         {"q_len", 1, 16384, 1},
                         {"kv_len", 8, 32768, 1},
                         {"head_dim", head_dim, head_dim, 64},
                         {"causal", 0, 1, 1}}};
}

Variant variant(const Config& config, const Config& traits) {
  return AttentionVariant{.head_dim = static_cast<int>(traits.at("head_dim"))}.with(config);
}

/// Its buffers are q, k, v and out, each packed. The keys and values are cold, as in a cache.
CudaKernel harness(const Target& target) {
  const DataType type = target.type;
  const std::int64_t head_dim = target.traits.at("head_dim");
  const AttentionVariant base{.head_dim = static_cast<int>(head_dim)};
  CudaKernel kernel;
  kernel.buffers = [=](const Shape& shape) {
    const AttentionArguments x = size_of(shape);
    validate_attention_size(x);
    if (x.head_dim != head_dim) reject("head_dim is {} here, not {}", head_dim, x.head_dim);
    const std::int64_t queries = volume({x.batch, x.heads, x.q_len, head_dim});
    const std::int64_t keys = volume({x.batch, x.kv_heads, x.kv_len, head_dim});
    return std::vector<Buffer>{{Buffer::Role::input, type, queries},
                               {Buffer::Role::weights, type, keys},
                               {Buffer::Role::weights, type, keys},
                               {Buffer::Role::output, type, queries}};
  };
  kernel.launch = [=](const Launch& launch) {
    AttentionArguments x = size_of(launch.shape);
    x.type = type;
    x.q = launch.buffers[0];
    x.k = launch.buffers[1];
    x.v = launch.buffers[2];
    x.out = launch.buffers[3];
    launch_attention(launch.kernel, base.with(launch.config), x, launch.stream);
  };
  kernel.reference = reference;
  kernel.check_shapes = check_shapes(head_dim);
  // The softmax's weights are rounded to the element type before they meet the values.
  kernel.tolerance = 8 * traits_of(type).epsilon;
  return kernel;
}

std::vector<OpCall> calls() {
  return {make_call<AttentionArguments>("attention", run_attention,
                                        {WAVETUNE_FIELD(q),
                                         WAVETUNE_FIELD(k),
                                         WAVETUNE_FIELD(v),
                                         WAVETUNE_FIELD(out),
                                         WAVETUNE_FIELD(batch),
                                         WAVETUNE_FIELD(heads),
                                         WAVETUNE_FIELD(kv_heads),
                                         WAVETUNE_FIELD(q_len),
                                         WAVETUNE_FIELD(kv_len),
                                         WAVETUNE_FIELD(head_dim),
                                         WAVETUNE_FIELD(causal),
                                         WAVETUNE_FIELD(type),
                                         WAVETUNE_FIELD(scale),
                                         WAVETUNE_FIELD(q_strides.batch),
                                         WAVETUNE_FIELD(q_strides.head),
                                         WAVETUNE_FIELD(q_strides.token),
                                         WAVETUNE_FIELD(k_strides.batch),
                                         WAVETUNE_FIELD(k_strides.head),
                                         WAVETUNE_FIELD(k_strides.token),
                                         WAVETUNE_FIELD(v_strides.batch),
                                         WAVETUNE_FIELD(v_strides.head),
                                         WAVETUNE_FIELD(v_strides.token),
                                         WAVETUNE_FIELD(out_strides.batch),
                                         WAVETUNE_FIELD(out_strides.head),
                                         WAVETUNE_FIELD(out_strides.token),
                                         WAVETUNE_FIELD(queries.begin),
                                         WAVETUNE_FIELD(queries.end),
                                         WAVETUNE_FIELD(queries.longest),
                                         WAVETUNE_FIELD(keys.begin),
                                         WAVETUNE_FIELD(keys.end),
                                         WAVETUNE_FIELD(keys.longest)})};
}

}  // namespace

const Op& attention_op = register_op({.name = "attention",
                                      .title = AttentionVariant::kTitle,
                                      .traits = {{"head_dim", {128, 64}}},
                                      .family = family,
                                      .variant = variant,
                                      .space = attention_space,
                                      .default_rule = attention_rule,
                                      .harness = harness,
                                      .calls = calls()});

}  // namespace wavetune::detail
