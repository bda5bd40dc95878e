// The shapes that the built-in kernels are scored on.
#pragma once

#include <array>
#include <set>
#include <vector>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "wavetune/family.hpp"

namespace wavetune::benchmarks {

constexpr std::uint64_t kScoringSeed = 2604;

/// (N, K) of linear layers, with Q, K and V fused, and gate and up fused.
constexpr std::array<std::array<std::int64_t, 2>, 24> kLlmLayers{{
    {6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336},  // Llama 3.1 8B
    {2560, 8192}, {8192, 2048}, {14336, 8192}, {8192, 7168},   // Llama 3.1 70B over 4 GPUs
    {5120, 5120}, {5120, 4096}, {25600, 5120}, {5120, 12800},  // Qwen3 32B over 2 GPUs
    {4608, 3584}, {3584, 3584}, {18944, 3584}, {3584, 9472},   // Qwen2.5 7B; its MLP over 2 GPUs
    {1152, 896},  {896, 4864},                                 // Qwen2.5 0.5B
    {5120, 2048}, {2048, 4096},                                // Qwen3 30B-A3B
    {9216, 3072}, {3072, 8192},                                // Phi-3 mini
    {2112, 7168}, {7168, 2048},                                // DeepSeek-V3 over 8 GPUs
}};

struct ExpertLayer {
  std::int64_t experts;
  std::int64_t top_k;
  std::int64_t n;
  std::int64_t k;
};

constexpr std::array<ExpertLayer, 8> kExpertLayers{{
    {128, 8, 1536, 2048},  // Qwen3 30B-A3B, gate and up
    {128, 8, 4096, 384},   // Qwen3 235B-A22B over 4 GPUs, down
    {256, 8, 7168, 256},   // DeepSeek-V3 over 8 GPUs, down
    {64, 6, 2816, 2048},   // DeepSeek-V2 Lite, gate and up
    {64, 8, 2048, 1024},   // OLMoE, down
    {32, 4, 2880, 2880},   // gpt-oss 20B, down
    {16, 1, 2048, 5120},   // Llama 4 Scout over 8 GPUs, gate and up
    {8, 2, 4096, 3584},    // Mixtral 8x7B over 4 GPUs, down
}};

/// Heads, and heads of keys.
constexpr std::array<std::array<std::int64_t, 2>, 5> kLlmHeads{
    {{32, 4}, {32, 32}, {16, 8}, {8, 1}, {64, 8}}};

inline std::int64_t draw(detail::Random& random, double least, double most) {
  return static_cast<std::int64_t>(random.log_uniform(least, most + 1));
}

/// Each token takes top_k different experts, whose popularity is log-normal.
inline Shape expert_shape(std::size_t index, detail::Random& random) {
  constexpr std::array kSkews{0.1, 0.5, 1.0};
  const ExpertLayer layer = kExpertLayers.at(index % kExpertLayers.size());
  std::vector<double> popularity(layer.experts);
  for (double& value : popularity) value = std::exp(kSkews.at(index % 3) * random.normal());
  Shape shape(layer.experts);
  std::vector<std::pair<double, std::size_t>> arrivals(layer.experts);
  for (std::int64_t tokens = draw(random, 1, 8192); tokens > 0; --tokens) {
    for (std::size_t e = 0; e < arrivals.size(); ++e) {
      arrivals[e] = {-std::log1p(-random.uniform()) / popularity[e], e};
    }
    std::ranges::nth_element(arrivals, arrivals.begin() + layer.top_k);
    for (std::int64_t i = 0; i < layer.top_k; ++i) ++shape[arrivals[i].second];
  }
  shape.insert(shape.end(), {layer.n, layer.k});
  return shape;
}

/// Whole prompts and chunks of longer ones, by turns, of up to 2^31 scores.
inline Shape attention_shape(std::size_t index, std::int64_t head_dim, detail::Random& random) {
  const auto [heads, kv_heads] = kLlmHeads.at(index % kLlmHeads.size());
  while (true) {
    const std::int64_t batch = std::array{1, 1, 2, 4, 8, 16}.at(random.below(6));
    const std::int64_t queries = draw(random, 8, index % 2 == 0 ? 16384 : 8192);
    const std::int64_t keys = queries + (index % 2 == 0 ? 0 : draw(random, 128, 16384));
    if (batch * heads * queries * keys <= std::int64_t{1} << 31) {
      return {batch, heads, kv_heads, queries, keys, head_dim, 1};
    }
  }
}

/// `count` different shapes that go round the layers, and none of them in `taken`. Tokens are
/// log-uniform in 1..8192.
inline std::vector<Shape> llm_shapes(const Family& family, std::size_t count, std::uint64_t seed,
                                     std::set<Shape> taken = {}) {
  detail::Random random(seed);
  const auto shape_at = [&](std::size_t index) {
    if (family.kind == Family::Kind::grouped_gemm) return expert_shape(index, random);
    if (family.kind == Family::Kind::attention) {
      return attention_shape(
          index, std::ranges::find(family.dimensions, "head_dim", &Dimension::name)->max, random);
    }
    if (family.kind != Family::Kind::gemm)
      detail::reject("there are no LLM shapes for this family");
    const auto [n, k] = kLlmLayers.at(index % kLlmLayers.size());
    return Shape{draw(random, 1, 8192), n, k};
  };
  std::vector<Shape> shapes;
  while (shapes.size() < count) {
    const Shape shape = shape_at(shapes.size());
    if (taken.insert(shape).second) shapes.push_back(shape);
  }
  return shapes;
}

}  // namespace wavetune::benchmarks
