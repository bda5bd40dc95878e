// The family of paged attention, whose dimensions are those of a PagedBatch.
#pragma once

#include <vector>

#include "family/descriptor.hpp"
#include "wavetune/paged_attention.hpp"

namespace wavetune::detail {

/// With the ranges that it is profiled in.
Family paged_family(const Config& traits);

PagedBatch paged_batch(PointView point);

/// The lengths that stand for a point of the family: as few prompts as hold its tokens, decodes for
/// the other sequences, and uneven pasts from a quarter of the longest up.
struct TypicalLengths {
  explicit TypicalLengths(PointView point);

  /// With no padding.
  PagedBatch batch;
  std::vector<std::int64_t> query_starts{0};
  std::vector<std::int64_t> kv_lens;
};

}  // namespace wavetune::detail
