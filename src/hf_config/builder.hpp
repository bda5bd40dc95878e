// What the readers of each kind of layer share.
#pragma once

#include "hf_config/model_shapes.hpp"

namespace wavetune::detail {

class ModelBuilder {
 public:
  ModelBuilder(Fields config, Parallelism gpus);

  /// Counts one more layer that makes this call.
  void add(Operation operation);
  void add_gemm(const std::string& name, std::int64_t n, std::int64_t k);

  /// Gives `value`, and tells the user that `field` would change it.
  std::int64_t assume(const std::string& field, std::int64_t value, const std::string& reason);

  /// One GPU's share of `total`. Throws InputError, naming `what`, if it does not divide.
  [[nodiscard]] std::int64_t shard(std::int64_t total, const char* what) const;
  /// The same for heads, which are copied when there are fewer of them than GPUs.
  [[nodiscard]] std::int64_t shard_or_copy(std::int64_t total, const char* what) const;

  Fields fields;
  Parallelism parallelism;
  std::int64_t hidden = 0;
  ModelShapes result;
};

/// Fills in what an architecture's code knows and its config.json may leave out. This is the one
/// place that goes by `model_type`.
void supply_defaults(ModelBuilder& model);

// Each adds one layer's operations.
enum class Reach { full, sliding };
void add_attention(ModelBuilder& model, Reach reach);
void add_linear_attention(ModelBuilder& model);
void add_state_space(ModelBuilder& model);
void add_dense_mlp(ModelBuilder& model);
void add_experts(ModelBuilder& model);

/// 0 in a dense model.
std::int64_t expert_count(Fields& fields);

}  // namespace wavetune::detail
