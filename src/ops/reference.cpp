#include "ops/reference.hpp"

#include <Eigen/Core>

#include "sm90/scales.hpp"

namespace wavetune::detail {
namespace {

using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Input = Eigen::Map<const RowMajor>;

}  // namespace

void multiply_on_host(const double* a, const double* b, double* c, std::int64_t m, std::int64_t n,
                      std::int64_t k) {
  Eigen::Map<RowMajor>(c, m, n).noalias() = Input(a, m, k) * Input(b, n, k).transpose();
}

void scale_on_host(double* matrix, const double* scales, std::int64_t rows, std::int64_t k,
                   std::int64_t rows_each, std::int64_t row_stride, std::int64_t block_stride) {
  for (std::int64_t i = 0; i < rows * k; ++i) {
    matrix[i] *= scales[i / k / rows_each * row_stride + i % k / sm90::kScaleBlock * block_stride];
  }
}

void attend_on_host(const double* q, const double* k, const double* v, double* out,
                    const AttentionShape& shape) {
  RowMajor weights(shape.q_len, shape.kv_len);
  multiply_on_host(q, k, weights.data(), shape.q_len, shape.kv_len, shape.head_dim);
  weights /= std::sqrt(static_cast<double>(shape.head_dim));
  for (std::int64_t query = 0; query < shape.q_len; ++query) {
    const std::int64_t hidden = shape.causal ? shape.q_len - 1 - query : 0;
    auto seen = weights.row(query).head(shape.kv_len - hidden).array();
    seen = (seen - seen.maxCoeff()).exp();
    seen /= seen.sum();
    weights.row(query).tail(hidden).setZero();
  }
  const RowMajor values = Input(v, shape.kv_len, shape.head_dim).transpose();
  multiply_on_host(weights.data(), values.data(), out, shape.q_len, shape.head_dim, shape.kv_len);
}

std::int64_t volume(std::initializer_list<std::int64_t> sides) {
  std::int64_t elements = 1;
  for (const std::int64_t side : sides) {
    if (__builtin_mul_overflow(elements, side, &elements)) return INT64_MAX;
  }
  return elements;
}

}  // namespace wavetune::detail
