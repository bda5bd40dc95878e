// Warpgroup matrix multiplication.
#pragma once

#include "sm90/fragment.cuh"
#include "sm90/wgmma_operands.cuh"

namespace sm90 {

/// Rows of 128 bytes, K-major, under TMA's 128-byte swizzle, starting on a 1024-byte boundary.
struct OperandTile {
  u64 descriptor;

  __device__ static OperandTile at(SharedAddress address) {
    constexpr u64 kSwizzle128 = 1ULL << 62;
    constexpr u64 kEightRowStride = (1024ULL >> 4) << 32;
    return {kSwizzle128 | kEightRowStride | ((address & 0x3ffff) >> 4)};
  }

  /// For a tile whose rows run along K instead, in boxes of 64 columns that lie `box_bytes` apart.
  __device__ static OperandTile transposed_at(SharedAddress address, int box_bytes) {
    return {at(address).descriptor | static_cast<u64>(box_bytes >> 4) << 16};
  }

  /// The address field cannot carry, so only the low word changes.
  __device__ OperandTile plus_bytes(int bytes) const {
    return {(descriptor & 0xffffffff00000000ULL) | (static_cast<u32>(descriptor) + (bytes >> 4))};
  }

  /// Stops the compiler from working it out later, where it is used.
  __device__ void pin() {
    u32 low = static_cast<u32>(descriptor);
    asm volatile("" : "+r"(low));
    descriptor = (descriptor & 0xffffffff00000000ULL) | low;
  }
};

/// Orders earlier register accesses before the multiplications that follow.
__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

#define SM90_NAMES(i, p, q, r, s) ", %" #p ", %" #q ", %" #r ", %" #s
#define SM90_VALUES(i, p, q, r, s) \
  , "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
// The descriptors are in-out operands only so that they come first and keep their numbers.
// clang-format off
#define SM90_WGMMA(N, K, TYPE, REST)                                                       \
  asm volatile("{ .reg .pred keep; setp.ne.u32 keep, %2, 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n" #N "k" #K ".f32." TYPE "." TYPE         \
               " {%3, %4, %5, %6" SM90_OPERANDS_##N(SM90_NAMES) "}, %0, %1, keep, 1, 1" REST "; }" \
               : "+l"(rows.descriptor), "+l"(columns.descriptor), "+r"(keep)               \
                 SM90_VALUES(0, 3, 4, 5, 6) SM90_OPERANDS_##N(SM90_VALUES))
#define SM90_WGMMA_FROM_REGISTERS(N, TYPE, ROWS)                                           \
  asm volatile("{ .reg .pred keep; setp.ne.u32 keep, %2, 0;\n"                             \
               "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE             \
               " {%3, %4, %5, %6" SM90_OPERANDS_##N(SM90_NAMES) "}, {" ROWS "}, %1, keep, 1, 1, 1; }" \
               : "+r"(unused), "+l"(columns.descriptor), "+r"(keep)                        \
                 SM90_VALUES(0, 3, 4, 5, 6) SM90_OPERANDS_##N(SM90_VALUES)                 \
               : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]))
// clang-format on
#define SM90_WGMMA_IF_WIDTH(N)                                                             \
  if constexpr (Used == (N) && Type == Element::bf16) SM90_WGMMA(N, 16, "bf16", ", 0, 0"); \
  if constexpr (Used == (N) && Type == Element::fp16) SM90_WGMMA(N, 16, "f16", ", 0, 0");  \
  if constexpr (Used == (N) && Type == Element::fp8) SM90_WGMMA(N, 32, "e4m3", "");
#define SM90_WGMMA_FROM_REGISTERS_IF_WIDTH(N, ROWS)                                                \
  if constexpr (Width == (N) && Type == Element::bf16) SM90_WGMMA_FROM_REGISTERS(N, "bf16", ROWS); \
  if constexpr (Width == (N) && Type == Element::fp16) SM90_WGMMA_FROM_REGISTERS(N, "f16", ROWS);

/// A 64 x Width float matrix spread over a warpgroup. Warp w holds rows 16w to 16w + 15;
/// d[4j], d[4j + 1] are the fragment of its upper 8 rows at column 8j, d[4j + 2], d[4j + 3] that
/// of its lower 8 rows.
template <int Width>
struct Accumulator {
  static_assert(Width % 8 == 0 && Width >= 8 && Width <= 256, "wgmma has no such width");
  float d[Width / 2];

  /// Starts d = rows * columns^T (+ d if `keep` is not 0) over 32 bytes of K, in the first
  /// `Used` columns.
  template <Element Type, int Used = Width>
  __device__ void multiply(OperandTile rows, OperandTile columns, u32 keep) {
    SM90_FOR_EACH_WIDTH(SM90_WGMMA_IF_WIDTH)
  }

  /// The same with `rows` in four fragments, ordered as in `d`, and `columns` transposed.
  template <Element Type>
  __device__ void multiply_fragments(const u32* rows, OperandTile columns, u32 keep) {
    static_assert(Width == 64 || Width == 128, "the operands are numbered for these alone");
    u32 unused = 0;
    SM90_WGMMA_FROM_REGISTERS_IF_WIDTH(64, "%35, %36, %37, %38")
    SM90_WGMMA_FROM_REGISTERS_IF_WIDTH(128, "%67, %68, %69, %70")
  }

  /// Goes before the first multiplication, although that overwrites `d`. Up to CUDA 12.8, sums with
  /// no value get one in the midst of the multiplications, which the assembler then serialises.
  template <int Used = Width>
  __device__ void define() {
    if constexpr (kCudaVersion <= 1208) clear<Used>();
  }

  template <int Used = Width>
  __device__ void clear() {
#pragma unroll
    for (int i = 0; i < Used / 2; ++i) d[i] = 0;
    pin<Used>();
  }

  /// Stops the compiler from moving accesses to `d` across a neighbouring wgmma wait.
  template <int Used = Width>
  __device__ void pin() {
#pragma unroll
    for (int i = 0; i < Used / 2; ++i) asm volatile("" : "+f"(d[i])::"memory");
  }
};

#undef SM90_WGMMA_FROM_REGISTERS_IF_WIDTH
#undef SM90_WGMMA_FROM_REGISTERS
#undef SM90_WGMMA_IF_WIDTH
#undef SM90_WGMMA
#undef SM90_VALUES
#undef SM90_NAMES

}  // namespace sm90
