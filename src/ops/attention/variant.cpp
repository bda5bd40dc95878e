#include "ops/attention/variant.hpp"

#include <array>
#include <set>

#include "cuda/sources.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

using attention_kernel::Layout;

constexpr std::array<Parameter<AttentionVariant>, 5> kParameters{{
    {"block_m", &AttentionVariant::block_m, 64, 192, 64},
    {"block_n", &AttentionVariant::block_n, 16, 256, 16},
    {"num_stages", &AttentionVariant::num_stages, 2, 8, 1},
    {"split_k", &AttentionVariant::split_k, 1, 16, 1},
    {"pack_heads", &AttentionVariant::pack_heads, 1, 16, 1},
}};

/// The blocks to an SM that the compiler is asked to leave registers for.
int resident_target(const Layout& layout, const Device& device) {
  const bool light = layout.consumers() == 1 && layout.matrix_registers() <= 128;
  return light && layout.split_k <= 8 && shares_an_sm(device, layout.shared_bytes(), 2) ? 2 : 1;
}

}  // namespace

AttentionVariant AttentionVariant::with(const Config& config) const {
  return read_parameters<AttentionVariant>(kParameters, config, *this);
}

Config AttentionVariant::config() const {
  return write_parameters<AttentionVariant>(kParameters, *this);
}

Layout AttentionVariant::layout(const Device& device) const {
  const Layout single{block_m, block_n, num_stages, split_k, head_dim, 1};
  const Layout twofold{block_m, block_n, num_stages, split_k, head_dim, 2};
  const bool fits = shares_an_sm(device, twofold.shared_bytes(), resident_target(single, device));
  return split_k == 1 && fits ? twofold : single;
}

std::string AttentionVariant::obstacle(const Device& device) const {
  const Layout plan = layout(device);
  if (plan.matrix_registers() > (plan.consumers() == 3 ? 128 : 196)) {
    return "the tile's sums and scores do not fit in registers";
  }
  return shared_memory_obstacle(device, plan.shared_bytes());
}

Program AttentionVariant::program(const Device& device, DataType type) const {
  static const Program kSource = embedded_program("attention/attention.cu", "wavetune_attention");
  Program program = configured(kSource, *this, device, type);
  const Layout plan = layout(device);
  program.defines.erase("PACK_HEADS");
  program.defines["HEAD_DIM"] = std::to_string(head_dim);
  program.defines["QUERY_STAGES"] = std::to_string(plan.query_stages);
  program.defines["RESIDENT_BLOCKS"] = std::to_string(resident_target(plan, device));
  program.cluster_blocks = split_k;
  return program;
}

std::vector<Config> attention_space(const Target& target) {
  const auto head_dim = static_cast<int>(target.traits.at("head_dim"));
  std::set<AttentionVariant> space;
  const auto add = [&](int rows, int keys, int split, int most_stages, int resident = 1) {
    const AttentionVariant tile{
        .block_m = rows, .block_n = keys, .split_k = split, .head_dim = head_dim};
    if (const auto variant = deepest(tile, target.device, resident, 2, most_stages))
      space.insert(*variant);
  };
  // Few queries: more blocks come from splitting the keys.
  for (const int split : {1, 2, 3, 4, 6, 8, 16}) {
    add(64, 128, split, 3);
    if (split <= 8) add(64, 64, split, 3, 2);
    if (split == 2 || split == 4 || split == 8) add(64, 64, split, 4);
    if (split <= 8) add(128, 128, split, 3);
    if (split <= 4) add(192, head_dim == 64 ? 128 : 80, split, 3);
  }
  for (const int keys : {16, 32}) add(64, keys, 1, 4, 2);
  add(64, 128, 1, 2, 2);
  // Many: the tensor cores are the limit.
  add(128, 128, 1, 2);
  for (const int keys : {32, 64, 96, 144, 176, 192}) add(128, keys, 1, 3);
  for (const int keys : {32, 64, 96}) add(192, keys, 1, 3);
  return configs_of(space);
}

}  // namespace wavetune::detail
