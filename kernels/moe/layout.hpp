// What the host and the kernels around an expert layer's products must agree on.
#pragma once

namespace moe_kernel {

constexpr int kDispatchThreads = 1024;
constexpr int kCombineThreads = 256;

/// A "pair" is a token and one of its experts.
struct Dispatch {
  const void* x;
  const void* ids;
  /// x's rows, once for each pair, sorted by expert.
  void* sorted;
  int* ends;
  /// Each pair's row of `sorted`, or -1 if its id names no expert.
  int* places;
  long long ldx;
  int wide_ids;
  int pairs;
  int top_k;
  int experts;
  int hidden;
};

struct Combine {
  const void* sorted;
  const int* places;
  const void* weights;
  void* out;
  long long ldo;
  int float_weights;
  int top_k;
  int hidden;
};

}  // namespace moe_kernel
