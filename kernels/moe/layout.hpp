// What the host and the kernels around an expert layer's products must agree on.
#pragma once

namespace moe_kernel {

/// The sort is one cluster.
constexpr int kSortBlocks = 8;
constexpr int kSortThreads = 1024;
constexpr int kCombineThreads = 128;

struct Combine {
  const void* sorted;
  const int* places;
  void* out;
  long long ldo;
  int top_k;
  int hidden;
};

}  // namespace moe_kernel
