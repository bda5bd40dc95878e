// What the readers of each kind of layer share.
#pragma once

#include "hf_config/checkpoint_formats.hpp"
#include "hf_config/model_shapes.hpp"

namespace wavetune::detail {

class ModelBuilder {
 public:
  ModelBuilder(Fields config, Parallelism gpus);

  /// Counts one more layer that makes this call.
  void add(Operation operation);
  void add_gemm(const std::string& name, std::int64_t n, std::int64_t k);
  /// `n` and `k` are this GPU's, and `experts` the whole model's.
  void add_grouped_gemm(const std::string& name, std::int64_t n, std::int64_t k,
                        std::int64_t experts, std::int64_t top_k);

  /// Gives `value`, and tells the user that `field` would change it.
  std::int64_t assume(const std::string& field, std::int64_t value, const std::string& reason);

  /// One GPU's share of `total`. Throws InputError, naming `what`, if it does not divide.
  [[nodiscard]] std::int64_t shard(std::int64_t total, const char* what) const;
  /// The same for heads, which are copied when there are fewer of them than GPUs.
  [[nodiscard]] std::int64_t shard_or_copy(std::int64_t total, const char* what) const;
  /// The same for an expert's width.
  [[nodiscard]] std::int64_t shard_expert(std::int64_t width) const;

  /// Gives up the result.
  ModelShapes finish();

  Fields fields;
  Parallelism parallelism;
  std::int64_t hidden = 0;
  /// The one that is being added.
  std::size_t layer = 0;
  /// Of the weight that is being added, if the model has been built.
  std::string path;
  ModelShapes result;
  CheckpointFormats formats{fields, result.ignored};
};

/// Fills in what an architecture's code knows and its config.json may leave out, and notes a
/// `model_type` on which the fields' reading has not been checked. Nothing else goes by the type.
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
