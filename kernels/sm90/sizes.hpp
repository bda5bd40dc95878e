// Sizes that the hardware fixes. Plain C++: host and device code both compile it.
#pragma once

namespace sm90 {

/// Elements of K in one TMA box: the 128 bytes that the swizzle spans.
constexpr int kBoxK = 64;
constexpr int kBoxRowBytes = 128;
/// Rows that one wgmma covers.
constexpr int kSlabRows = 64;
/// A row of 64 elements on its way out. The padding spreads eight rows over all banks.
constexpr int kStagedRowBytes = 144;

}  // namespace sm90
