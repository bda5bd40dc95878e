// The narrow floating-point types, as bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

namespace wavetune::emulator {

class NarrowFloat {
 public:
  /// For a name such as "bf16" or "e4m3x2"; null for one of another type.
  static const NarrowFloat* of(std::string_view type) {
    static const NarrowFloat kF16(5, 10, 0x7c00);
    static const NarrowFloat kBf16(8, 7, 0x7f80);
    static const NarrowFloat kE4m3(4, 3, 0x7f);
    return type.starts_with("f16")    ? &kF16
           : type.starts_with("bf16") ? &kBf16
           : type.starts_with("e4m3") ? &kE4m3
                                      : nullptr;
  }

  [[nodiscard]] unsigned bits() const { return bits_; }

  /// Of the `i`-th number in `word`.
  [[nodiscard]] float value(std::uint32_t word, unsigned i = 0) const {
    return values_[word >> i * bits_ & (2 * sign_ - 1)];
  }

  /// Ties go to the even number. e4m3 has no infinity, and saturates.
  [[nodiscard]] std::uint32_t nearest(double x) const {
    if (std::isnan(x)) return sign_ - 1;
    const double size = std::fmin(std::abs(x), 0x1p200);
    const int exponent = std::max(std::ilogb(size), 1 - bias_);
    const double code = std::ldexp(exponent + bias_ - 1, fraction_bits_) +
                        std::nearbyint(std::ldexp(size, fraction_bits_ - exponent));
    return (std::signbit(x) ? sign_ : 0) |
           static_cast<std::uint32_t>(std::fmin(code, bits_ == 8 ? end_ - 1 : end_));
  }

 private:
  /// `end` follows the largest finite number.
  NarrowFloat(int exponent_bits, int fraction_bits, std::uint32_t end)
      : fraction_bits_(fraction_bits),
        bias_((1 << (exponent_bits - 1)) - 1),
        bits_(1 + exponent_bits + fraction_bits),
        sign_(1U << (bits_ - 1)),
        end_(end),
        values_(std::size_t{2} * sign_) {
    for (std::uint32_t code = 0; code < sign_; ++code) {
      const int exponent = std::max(static_cast<int>(code >> fraction_bits), 1);
      const auto digits = static_cast<float>(code - ((exponent - 1) << fraction_bits));
      values_[code] = code < end ? std::ldexp(digits, exponent - bias_ - fraction_bits)
                      : code == end && bits_ > 8 ? INFINITY
                                                 : NAN;
      values_[sign_ + code] = -values_[code];
    }
  }

  int fraction_bits_;
  int bias_;
  unsigned bits_;
  std::uint32_t sign_;
  std::uint32_t end_;
  std::vector<float> values_;
};

}  // namespace wavetune::emulator
