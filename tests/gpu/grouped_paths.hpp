#pragma once

#include "ops/grouped_gemm/variant.hpp"

namespace wavetune::test {

/// One config for each path through the grouped GEMM.
inline std::vector<detail::GroupedVariant> grouped_paths() {
  return {{.block_m = 16, .block_n = 64, .block_k = 256, .row_step = 8},
          {.block_m = 48, .block_n = 192, .row_step = 16, .cluster_n = 2},
          {.block_m = 256, .block_n = 128, .row_step = 32},
          {.block_m = 192, .block_n = 256, .num_stages = 3, .row_step = 32, .cluster_n = 2},
          {.block_m = 128, .block_n = 192, .row_step = 64, .cluster_n = 2, .ping_pong = 1},
          {.block_m = 64, .block_n = 64, .num_stages = 3, .row_step = 32, .ping_pong = 1}};
}

}  // namespace wavetune::test
