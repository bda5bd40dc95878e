// Sizes that the hardware fixes. Plain C++: host and device code both compile it.
#pragma once

namespace sm90 {

/// 16-bit elements of K in one TMA box: the 128 bytes that the swizzle spans.
constexpr int kBoxK = 64;
constexpr int kBoxRowBytes = 128;
/// Rows that one wgmma covers.
constexpr int kSlabRows = 64;
/// A row of 64 elements on its way out. The padding spreads eight rows over all banks.
constexpr int kStagedRowBytes = 144;

/// What is left of a consumer's registers once addresses and descriptors have theirs.
constexpr int most_accumulator_registers(int consumers) { return consumers == 3 ? 96 : 192; }

}  // namespace sm90
