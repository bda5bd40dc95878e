// From paged attention's arguments to its three kernels.
#pragma once

#include "ops/paged_attention/variant.hpp"
#include "paged_attention/scheduler.hpp"
#include "wavetune/paged_attention.hpp"

namespace wavetune::detail {

/// These throw InputError, naming the argument and what it must be.

void validate_paged_batch(const PagedBatch& batch);
/// For a valid batch that is not empty, and a type that the op takes.
void validate_paged_layer(const PagedBatch& batch, const PagedLayer& layer);

inline bool is_empty(const PagedBatch& batch) { return batch.sequences == 0 || batch.tokens == 0; }

inline DataType cache_type(const PagedBatch& batch, const PagedLayer& layer) {
  return batch.fp8_cache ? DataType::fp8 : layer.type;
}

/// How one variant runs batches of one size.
class PagedLaunch {
 public:
  /// `batch` must be valid.
  PagedLaunch(const Device& device, const PagedVariant& variant, const PagedBatch& batch);

  [[nodiscard]] const PagedVariant& variant() const { return variant_; }
  [[nodiscard]] const PagedBatch& batch() const { return batch_; }
  [[nodiscard]] std::int64_t schedule_bytes() const;
  [[nodiscard]] std::int64_t workspace_bytes() const;

  /// The argument of the scheduler's kernel.
  [[nodiscard]] paged_kernel::Batch scheduling(const std::int32_t* query_starts,
                                               const std::int32_t* kv_lens, void* schedule) const;

  /// `layer` must be valid, and the kernels built for its type.
  void attend(const CompiledKernel& kernel, const CompiledKernel& merge, const PagedLayer& layer,
              Stream stream) const;

 private:
  [[nodiscard]] std::int64_t most_tiles() const;
  [[nodiscard]] std::int64_t slot_rows() const;

  PagedVariant variant_;
  PagedBatch batch_;
  /// Without its addresses.
  paged_kernel::Batch scheduling_{};
};

}  // namespace wavetune::detail
