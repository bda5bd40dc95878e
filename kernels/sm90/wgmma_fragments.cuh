// Products from registers at all the widths of a head.
#pragma once

#include "sm90/wgmma.cuh"

namespace sm90 {

#define SM90_NAMES(i, p, q, r, s) ", %" #p ", %" #q ", %" #r ", %" #s
#define SM90_VALUES(i, p, q, r, s) \
  , "+f"(sums.d[i]), "+f"(sums.d[(i) + 1]), "+f"(sums.d[(i) + 2]), "+f"(sums.d[(i) + 3])
// clang-format off
#define SM90_WGMMA(N, TYPE, ROWS)                                                          \
  asm volatile("{ .reg .pred keep; setp.ne.u32 keep, %2, 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE             \
               " {%3, %4, %5, %6" SM90_OPERANDS_##N(SM90_NAMES) "}, {" ROWS "}, %1, keep, 1, 1, 1; }" \
               : "+r"(unused), "+l"(columns.descriptor), "+r"(keep)                        \
                 SM90_VALUES(0, 3, 4, 5, 6) SM90_OPERANDS_##N(SM90_VALUES)                 \
               : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]))
// clang-format on
#define SM90_WGMMA_IF_WIDTH(N, ROWS)                                                \
  if constexpr (Width == (N) && Type == Element::bf16) SM90_WGMMA(N, "bf16", ROWS); \
  if constexpr (Width == (N) && Type == Element::fp16) SM90_WGMMA(N, "f16", ROWS);

/// `Accumulator::multiply_fragments`, and the same at widths of 96 and 256.
template <Element Type, int Width>
__device__ inline void multiply_fragments(Accumulator<Width>& sums, const u32* rows,
                                          OperandTile columns, u32 keep) {
  if constexpr (Width == 96 || Width == 256) {
    u32 unused = 0;
    SM90_WGMMA_IF_WIDTH(96, "%51, %52, %53, %54")
    SM90_WGMMA_IF_WIDTH(256, "%131, %132, %133, %134")
  } else {
    sums.template multiply_fragments<Type>(rows, columns, keep);
  }
}

#undef SM90_WGMMA_IF_WIDTH
#undef SM90_WGMMA
#undef SM90_VALUES
#undef SM90_NAMES

}  // namespace sm90
