// The built-in kernels' results in double precision on the host. All matrices are packed.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// c[m, n] = a[m, k] * b[n, k]^T.
void multiply_on_host(const double* a, const double* b, double* c, std::int64_t m, std::int64_t n,
                      std::int64_t k);

/// Multiplies matrix[rows, k] by its scales, one for each 128 columns of `rows_each` rows.
void scale_on_host(double* matrix, const double* scales, std::int64_t rows, std::int64_t k,
                   std::int64_t rows_each, std::int64_t row_stride, std::int64_t block_stride);

/// One head of one sequence, at the usual scale. Every query must see a key.
void attend_on_host(const double* q, const double* k, const double* v, double* out,
                    const AttentionShape& shape);

/// A buffer's elements. Saturates, so that an absurd shape is found too large and does not wrap.
std::int64_t volume(std::initializer_list<std::int64_t> sides);

}  // namespace wavetune::detail
