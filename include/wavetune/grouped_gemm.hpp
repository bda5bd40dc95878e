#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <span>

#include "wavetune/fp8.hpp"
#include "wavetune/program.hpp"
#include "wavetune/untuned.hpp"

namespace wavetune {

/// For each expert, its rows of c[rows, n] = its rows of a[rows, k] * b[expert][n, k]^T, summed in
/// fp32. The rules of GemmArguments hold for alignment, n, k and the strides.
struct GroupedGemmArguments {
  const void* a = nullptr;
  const void* b = nullptr;
  void* c = nullptr;
  /// On the GPU: the row after each expert's last. Rows past the last expert's are not written.
  /// Whatever it holds, nothing outside the matrices is touched.
  const std::int32_t* ends = nullptr;
  /// At most 1024.
  std::int64_t experts = 0;
  std::int64_t rows = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  DataType type = DataType::bf16;
  /// If set, each expert has 2n rows of b, the gate's and then up's, and c is silu(gate) * up.
  bool swiglu = false;
  /// In elements; 0 means packed.
  std::int64_t lda = 0;
  std::int64_t ldb = 0;
  std::int64_t ldc = 0;
  std::int64_t b_expert_stride = 0;
  /// Optional, on the host: typical rows for each expert. It guides the pick and nothing else.
  std::span<const std::int32_t> expected_rows = {};
  /// With data, the product is in FP8, as in GemmArguments. a is e4m3 too: see `quantize`.
  Scales b_scales = {};
  Scales a_scales = {};
};

/// What an expert makes of its gate's result g and its up projection's u:
/// activation(min(g, limit)) * (clamp(u, -limit, limit) + up_shift). The default is SwiGLU.
struct Gate {
  enum class Activation { silu, gelu, gelu_tanh };

  Activation activation = Activation::silu;
  /// Makes SiLU g * sigmoid(alpha * g). The other activations need it to be 1.
  float alpha = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_shift = 0;
};

/// A layer of experts. For each token, out is the sum over its experts of
/// weight * (w_down * gate(w_gate_up * x + b_gate_up) + b_down). All arrays are packed, but for x
/// and out.
struct MoeArguments {
  /// [tokens, hidden]
  const void* x = nullptr;
  /// [experts, 2 * width, hidden], the gate's rows first.
  const void* w_gate_up = nullptr;
  /// [experts, hidden, width]
  const void* w_down = nullptr;
  /// [tokens, top_k]. An id that is not from 0 to experts - 1 adds nothing, as for an expert that
  /// lives on another GPU.
  const void* topk_ids = nullptr;
  const void* topk_weights = nullptr;
  /// [tokens, hidden]; may be x.
  void* out = nullptr;
  std::int64_t tokens = 0;
  std::int64_t top_k = 0;
  std::int64_t experts = 0;
  std::int64_t hidden = 0;
  std::int64_t width = 0;
  /// Of x, out and the matrices.
  DataType type = DataType::bf16;
  /// fp32, or the same as `type`.
  DataType weights_type = DataType::fp32;
  /// 4 for int32 ids, 8 for int64.
  int id_bytes = 4;
  std::int64_t ldx = 0;
  std::int64_t ldo = 0;
  /// On the GPU and 16-byte aligned. What it holds before the call does not matter.
  void* workspace = nullptr;
  std::int64_t workspace_bytes = 0;
  Gate gate = {};
  /// Optional: [experts, 2 * width] and [experts, hidden].
  const void* b_gate_up = nullptr;
  const void* b_down = nullptr;
  /// If set, the gate's rows and up's alternate in w_gate_up and b_gate_up, as in gpt-oss.
  bool interleaved = false;
  /// With data, both products are in FP8: the weights are e4m3, and hidden and width are multiples
  /// of 16. out and the biases keep `type`.
  Scales gate_up_scales = {};
  Scales down_scales = {};
  Quantization x_quantization = {};
  /// Of the gate's results, which the down product reads. It cannot be `done`.
  Quantization gated_quantization = {};
};

/// The workspace that a layer of these sizes needs. Follows no pointer; of the scales, it looks
/// only at whether `gate_up_scales` has data.
std::int64_t moe_workspace_bytes(const MoeArguments& arguments);

/// The Hopper grouped GEMM and the layer built on it. Tables, contexts, threads and loading are as
/// for Gemm.
class GroupedGemm {
 public:
  GroupedGemm();
  explicit GroupedGemm(const std::filesystem::path& table);
  explicit GroupedGemm(Untuned);

  /// These start the work on `stream`, with no synchronisation.
  void operator()(const GroupedGemmArguments& arguments, Stream stream = nullptr) const;
  void operator()(const MoeArguments& arguments, Stream stream = nullptr) const;

  void warm_up(DataType type = DataType::bf16) const;

  /// The config that this product would run. Reads no pointer to the GPU.
  [[nodiscard]] Config config(const GroupedGemmArguments& arguments) const;

 private:
  std::shared_ptr<detail::Runner> runner_;
};

/// These use one GroupedGemm for each CUDA context.
void grouped_gemm(const GroupedGemmArguments& arguments, Stream stream = nullptr);
void moe(const MoeArguments& arguments, Stream stream = nullptr);

}  // namespace wavetune
