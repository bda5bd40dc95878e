// The shapes that the GEMM is scored on.
#pragma once

#include <array>
#include <set>
#include <vector>

#include "select/numbers.hpp"
#include "wavetune/family.hpp"

namespace wavetune::benchmarks {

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

/// `count` different shapes that go round the layers, with M log-uniform in 1..8192, and none of
/// them in `taken`.
inline std::vector<Shape> llm_shapes(std::size_t count, std::uint64_t seed,
                                     std::set<Shape> taken = {}) {
  detail::Random random(seed);
  std::vector<Shape> shapes;
  while (shapes.size() < count) {
    const auto [n, k] = kLlmLayers.at(shapes.size() % kLlmLayers.size());
    const Shape shape{static_cast<std::int64_t>(random.log_uniform(1, 8193)), n, k};
    if (taken.insert(shape).second) shapes.push_back(shape);
  }
  return shapes;
}

}  // namespace wavetune::benchmarks
