// What the host and the kernel that gathers and quantises rows must agree on.
#pragma once

#include "grouped_gemm/layout.hpp"
#include "sm90/scales.hpp"

namespace gather_kernel {

/// Each thread takes eight elements at a time.
constexpr int kThreads = grouped_kernel::kFewPairs;

enum class Way {
  /// 16-bit rows stay as they are.
  copy,
  /// Their scales are found for each block, or for each row, or there is one that is `given`.
  by_block,
  by_row,
  by_given,
  /// e4m3 rows stay as they are, and take their `given` scales along.
  quantized,
};

struct Job {
  const void* from;
  void* to;
  long long from_row_bytes;
  long long to_row_bytes;
  int columns;
  Way way;
  int powers_of_two;
  sm90::ScaleGrid given;
  /// Written, unless it has no data.
  sm90::ScaleGrid scales;
  /// With ids, a row goes to the places of its pairs. If it has no `tokens`, the blocks sort the
  /// pairs themselves, and fill in the rest of it.
  grouped_kernel::Routing routing;
};

}  // namespace gather_kernel
