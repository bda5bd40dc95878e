// Paged attention as a registered op.
#pragma once

#include "ops/paged_attention/launch.hpp"
#include "ops/runner.hpp"

namespace wavetune::detail {

extern const Op& paged_attention_op;

/// Whether each sequence's queries fit the smallest tile.
inline bool only_decodes(const PagedBatch& batch) {
  return std::min(batch.max_q_len, batch.tokens) * (batch.heads / batch.kv_heads) <=
         sm90::kSlabRows;
}

DefaultRule paged_rule(const Target& target);
CudaKernel paged_harness(const Target& target);

/// A batch's sizes with the config that a runner picks for them, which is the same each time.
class PagedRun {
 public:
  /// Throws InputError for a batch that is not valid. `config` is as in Problem.
  PagedRun(Runner& runner, const PagedBatch& batch, std::int64_t config = kPicked);

  [[nodiscard]] const PagedLaunch& launch() const { return launch_; }

  /// As in PagedPlan.
  void schedule(const std::int32_t* query_starts, const std::int32_t* kv_lens, void* schedule,
                Stream stream) const;
  void attend(const PagedLayer& layer, Stream stream) const;

 private:
  Runner& runner_;
  Problem problem_;
  PagedLaunch launch_;
};

/// What is asked of the runner for a batch. Throws InputError if that is not valid.
Problem paged_problem(const PagedBatch& batch, std::int64_t config = kPicked);

}  // namespace wavetune::detail
