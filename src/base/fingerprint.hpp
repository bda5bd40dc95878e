// Names for contents: cache keys, and the stamp that ties a table to its kernel.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace wavetune::detail {

/// 128-bit FNV-1a. It guards against accidents, not against forgery.
class Fingerprint {
 public:
  /// Parts are kept apart: "ab", "c" and "a", "bc" differ.
  Fingerprint& add(std::string_view part) {
    for (const char c : part) mix(static_cast<unsigned char>(c));
    mix(part.size() + 256);
    return *this;
  }

  /// 32 hexadecimal digits.
  [[nodiscard]] std::string text() const {
    return fmt::format("{:016x}{:016x}", static_cast<std::uint64_t>(state_ >> 64),
                       static_cast<std::uint64_t>(state_));
  }

 private:
  using Wide = __uint128_t;

  void mix(std::uint64_t value) { state_ = (state_ ^ value) * ((Wide{1} << 88) + 0x13b); }

  Wide state_ = (Wide{0x6c62272e07bb0142} << 64) + 0x62b821756295c58d;
};

}  // namespace wavetune::detail
