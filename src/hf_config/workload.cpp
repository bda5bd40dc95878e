#include <algorithm>
#include <array>
#include <map>

#include "base/numbers.hpp"
#include "family/shapes.hpp"
#include "hf_config/model_shapes.hpp"

namespace wavetune::detail {
namespace {

using Kind = Family::Kind;

/// The tuner measures these, and then draws around them.
constexpr std::array<std::int64_t, 10> kTokens{1, 4, 12, 32, 80, 200, 512, 1280, 3200, 8192};
/// Logits are needed only for each sequence's last token.
constexpr std::int64_t kMostSequences = 512;

std::vector<Shape> shapes_of(const Operation& call, std::int64_t tokens) {
  if (call.family == Kind::gemm) {
    if (call.name == "lm_head" && tokens > kMostSequences) return {};
    return {{tokens, call.n, call.k}};
  }
  if (call.family == Kind::grouped_gemm) {
    if (call.experts > static_cast<std::int64_t>(core::kMostExperts)) return {};
    const std::int64_t rows = ceil_div(tokens * call.top_k * call.experts, call.all_experts);
    return {even_shape(Family::grouped_gemm(), Point{call.experts, rows, call.n, call.k})};
  }
  const auto attention = [&](std::int64_t batch, std::int64_t queries, std::int64_t keys) {
    if (call.window > 0) keys = std::max(std::min(keys, call.window), queries);
    return Shape{batch, call.heads, call.kv_heads, queries, keys, call.head_dim, 1};
  };
  // A whole prompt, a chunk of a long one, and a step of decoding.
  return {attention(1, tokens, tokens), attention(1, tokens, tokens + 4096),
          attention(16, 1, 2 * tokens)};
}

}  // namespace

bool has_fp8(const ModelShapes& model, const Family& family) {
  return std::ranges::any_of(model.operations, [&](const Operation& call) {
    return call.family == family.kind && call.quantization == kFp8;
  });
}

void keep_format(ModelShapes& model, const Family& family, bool fp8) {
  const auto differs = [&](const Operation& call) {
    return call.family != family.kind || (call.quantization == kFp8) != fp8;
  };
  if (!std::ranges::all_of(model.operations, differs)) std::erase_if(model.operations, differs);
}

Workload workload_of(const ModelShapes& model, const Family& family) {
  std::map<Shape, double> weights;
  for (const Operation& call : model.operations) {
    if (call.family != family.kind) continue;
    for (const std::int64_t tokens : kTokens) {
      for (const Shape& shape : shapes_of(call, tokens)) {
        weights[shape] += static_cast<double>(call.count);
      }
    }
  }
  Workload workload;
  for (const auto& [shape, weight] : weights) workload.push_back({shape, weight});
  return workload;
}

}  // namespace wavetune::detail
