// The products and the attention that one GPU runs for a language model.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hf_config/fields.hpp"
#include "wavetune/workload.hpp"

namespace wavetune::detail {

inline constexpr const char* kFp8 = "fp8";

struct Parallelism {
  /// GPUs that share each head and each dense layer's width.
  std::int64_t tensor = 1;
  /// GPUs that the experts are dealt to. Each expert's width is shared by tensor / expert of them.
  std::int64_t expert = 1;
};

/// One call in a forward pass, without the number of tokens. What a family lacks is 0.
struct Operation {
  Family::Kind family = Family::Kind::gemm;
  std::string name;
  /// How many layers make this call.
  std::int64_t count = 1;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// On this GPU, in the whole model, and for each token.
  std::int64_t experts = 0;
  std::int64_t all_experts = 0;
  std::int64_t top_k = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t v_head_dim = 0;
  /// The most keys that a query sees, if that is limited.
  std::int64_t window = 0;
  /// Empty for 16-bit weights, kFp8 for the formats that the kernels take, else the format's name.
  std::string quantization = {};

  bool operator==(const Operation&) const = default;
};

struct ModelShapes {
  std::vector<Operation> operations;
  /// What the config leaves open and was taken as usual, each with the way to change it.
  std::vector<std::string> assumptions;
  /// Fields, weights and the like that seem to shape some layer, and that are not understood.
  std::vector<std::string> ignored;
};

/// From the fields alone. Throws InputError.
ModelShapes model_shapes(const Fields& fields, Parallelism parallelism);

/// Whether some of the family's operations are in FP8.
bool has_fp8(const ModelShapes& model, const Family& family);

/// Keeps those of the family's operations that are in FP8, or else those that are not. If that
/// would leave none it keeps all, as an engine can change a model's format while it loads it.
void keep_format(ModelShapes& model, const Family& family, bool fp8);

/// The family's operations over its range of tokens, weighted by how many layers run them.
Workload workload_of(const ModelShapes& model, const Family& family);

}  // namespace wavetune::detail
