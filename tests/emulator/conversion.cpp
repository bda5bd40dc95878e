// Moves between registers, and between types.
#include <limits>

#include "emulator/floats.hpp"
#include "emulator/machine.hpp"

namespace wavetune::emulator {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;

/// One side may be a vector of narrower registers.
Instruction move(const Statement& s) {
  const Operand& to = s.operands[0];
  const Operand& from = s.operands[1];
  if (to.slots.size() == from.slots.size()) {
    return each_lane<U64>(s, [offset = from.offset](U64 a) { return a + offset; });
  }
  const std::size_t bits = 8 * type_bytes(s.parts.back());
  return {[=](Warp& warp, Mask lanes) {
    const std::size_t read = bits / from.slots.size();
    const std::size_t written = bits / to.slots.size();
    for_lanes(lanes, [&](unsigned lane) {
      U64 whole = 0;
      for (std::size_t i = 0; i < from.slots.size(); ++i) {
        whole |= (warp.get(from[i], lane) & ~U64{0} >> (64 - read)) << i * read;
      }
      for (std::size_t i = 0; i < to.slots.size(); ++i) {
        warp.set(to[i], lane, whole >> i * written & ~U64{0} >> (64 - written));
      }
    });
  }};
}

template <typename To, typename From>
Instruction convert(const Statement& s) {
  if constexpr (std::is_floating_point_v<From>) {
    if (std::is_integral_v<To> || s.parts.size() > 3) {
      From (*rounded)(From) = [](From a) { return a; };
      if (s.has("rni")) rounded = std::nearbyint;
      if (s.has("rmi")) rounded = std::floor;
      if (s.has("rpi")) rounded = std::ceil;
      if (s.has("rzi")) rounded = std::trunc;
      return each_lane<From>(s, [=, saturates = s.has("sat")](From a) -> To {
        using Limits = std::numeric_limits<To>;
        if (saturates) a = std::fmin(std::fmax(a, From{0}), From{1});
        if (Limits::is_integer && std::isnan(a)) return 0;
        if (Limits::is_integer && a >= static_cast<From>(Limits::max())) return Limits::max();
        if (Limits::is_integer && a <= static_cast<From>(Limits::min())) return Limits::min();
        return static_cast<To>(rounded(a));
      });
    }
  }
  return each_lane<From>(s, [](From a) { return static_cast<To>(a); });
}

}  // namespace

Instruction conversion_instruction(const Statement& s) {
  if (s.has("mov")) return move(s);
  if (!s.has("cvt")) return {};
  const std::string& to_type = s.parts[s.parts.size() - 2];
  const NarrowFloat* const to = NarrowFloat::of(to_type);
  const NarrowFloat* const from = NarrowFloat::of(s.parts.back());
  if (to != nullptr && from != nullptr) {
    return each_lane<U32>(s, [=](U32 a) {
      return to->nearest(from->value(a, 0)) | to->nearest(from->value(a, 1)) << to->bits();
    });
  }
  if (from != nullptr && to_type == "f32") {
    return each_lane<U32>(s, [=](U32 a) { return from->value(a); });
  }
  if (to != nullptr && s.has("f32")) {
    if (s.operands.size() == 2) return each_lane<float>(s, [=](float a) { return to->nearest(a); });
    return each_lane<float, float>(s, [=](float high, float low) {
      return to->nearest(low) | to->nearest(high) << to->bits();
    });
  }
  return with_type(to_type, [&]<typename To>(To) {
    return with_type(s.parts.back(), [&]<typename From>(From) { return convert<To, From>(s); });
  });
}

}  // namespace wavetune::emulator
