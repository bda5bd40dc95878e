// Matrices in FP8 on the GPU, and their product on the host with a bound on a kernel's error.
#pragma once

#include "gpu/arrays.hpp"
#include "ops/fp8.hpp"

namespace wavetune::test {

/// Random e4m3 numbers of which some blocks are zero, with scales that span a factor of 16.
class Fp8Matrix {
 public:
  /// `block_rows` is 1 for activations and 128 for weights.
  Fp8Matrix(std::int64_t experts, std::int64_t rows, std::int64_t k, Scales::Per per,
            std::int64_t block_rows, bool transposed_scales = false)
      : rows_(rows), k_(k), block_rows_(per == Scales::Per::block ? block_rows : 1) {
    detail::Random random(rows + k);
    memory_ = random_array(experts * rows * k, DataType::fp8);
    numbers_ = detail::download(memory_.data(), DataType::fp8, memory_.bytes());
    for (std::int64_t row = 2; row < experts * rows; row += 7) {
      std::fill_n(&numbers_[row * k], std::min<std::int64_t>(k, 128), 0);
    }
    detail::upload(memory_.data(), DataType::fp8, numbers_);
    const std::int64_t down = per == Scales::Per::tensor ? 1 : detail::ceil_div(rows, block_rows_);
    const std::int64_t across = per == Scales::Per::block ? detail::blocks_in(k) : 1;
    factors_.resize(experts * down * across);
    for (float& factor : factors_) factor = static_cast<float>(random.log_uniform(1, 16) / 16);
    factor_memory_ = uploaded(factors_);
    scales = {reinterpret_cast<const float*>(factor_memory_.data()), per};
    if (transposed_scales) std::tie(scales.row_stride, scales.column_stride) = std::pair{1, down};
    strides_ = {down * across,
                down == 1           ? 0
                : transposed_scales ? 1
                                    : across,
                across == 1         ? 0
                : transposed_scales ? down
                                    : 1};
  }

  [[nodiscard]] const void* data() const { return memory_.data(); }
  [[nodiscard]] std::vector<const detail::DeviceMemory*> arrays() const {
    return {&memory_, &factor_memory_};
  }

  struct Sum {
    double value = 0;
    double bound = 0;
  };

  /// Of a row of this matrix and a row of an expert's weights. docs/fp8.md derives the bound.
  [[nodiscard]] Sum dot(std::int64_t row, const Fp8Matrix& weights, std::int64_t expert,
                        std::int64_t column) const {
    const double* const a = &numbers_[row * k_];
    const double* const b = &weights.numbers_[(expert * weights.rows_ + column) * k_];
    Sum sum;
    for (std::int64_t block = 0; block * 128 < k_; ++block) {
      Sum part;
      for (std::int64_t k = block * 128; k < std::min(k_, block * 128 + 128); k += 32) {
        double largest = std::abs(part.value);
        for (std::int64_t i = k; i < std::min(k_, k + 32); ++i) {
          part.value += a[i] * b[i];
          largest = std::max(largest, std::abs(a[i] * b[i]));
        }
        part.bound += 0x1p-13 * (33 * largest + std::abs(part.value));
      }
      const double scale = factor(0, row, block) * weights.factor(expert, column, block);
      sum.value += scale * part.value;
      sum.bound += scale * part.bound + 0x1p-22 * std::abs(sum.value);
    }
    return sum;
  }

  Scales scales;

 private:
  [[nodiscard]] double factor(std::int64_t expert, std::int64_t row, std::int64_t block) const {
    return factors_[expert * strides_[0] + row / block_rows_ * strides_[1] + block * strides_[2]];
  }

  std::int64_t rows_, k_, block_rows_;
  std::array<std::int64_t, 3> strides_{};
  std::vector<double> numbers_;
  std::vector<float> factors_;
  detail::DeviceMemory memory_, factor_memory_;
};

/// `c` has a poisoned row to spare.
inline std::int64_t count_outside(const std::vector<Fp8Matrix::Sum>& expected,
                                  const detail::DeviceMemory& c, DataType type) {
  const std::vector<double> got = detail::download(c.data(), type, c.bytes() / 2);
  const double rounding = detail::traits_of(type).epsilon / 2;
  std::int64_t wrong = std::count_if(got.begin() + std::ssize(expected), got.end(),
                                     [](double value) { return !std::isnan(value); });
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const auto [value, bound] = expected[i];
    wrong +=
        std::abs(got[i] - value) <= bound + rounding * (std::abs(value) + bound) + 1e-7 ? 0 : 1;
  }
  return wrong;
}

}  // namespace wavetune::test
