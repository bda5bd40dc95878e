// Instructions in which each lane computes for itself.
#include "emulator/floats.hpp"
#include "emulator/machine.hpp"

namespace wavetune::emulator {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;

template <typename T>
Instruction comparison(const Statement& s) {
  // A bit for each outcome: below, equal, above and unordered.
  static const std::map<std::string, int> kHolds{
      {"lt", 1},  {"eq", 2},  {"le", 3},   {"gt", 4},   {"ne", 5},   {"ge", 6},   {"num", 7},
      {"nan", 8}, {"ltu", 9}, {"equ", 10}, {"leu", 11}, {"gtu", 12}, {"neu", 13}, {"geu", 14}};
  return each_lane<T, T>(s, [holds = kHolds.at(s.parts[1])](T a, T b) {
    return holds >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3) & 1;
  });
}

template <typename T>
Instruction real(const Statement& s) {
  static const std::map<std::string, T (*)(T)> kOfOne{{"abs", std::fabs},
                                                      {"sqrt", std::sqrt},
                                                      {"ex2", std::exp2},
                                                      {"lg2", std::log2},
                                                      {"cos", std::cos},
                                                      {"tanh", std::tanh},
                                                      {"neg", [](T a) { return -a; }},
                                                      {"rcp", [](T a) { return 1 / a; }}};
  const std::string& op = s.parts[0];
  if (kOfOne.contains(op)) return each_lane<T>(s, kOfOne.at(op));
  if (op == "add") return each_lane<T, T>(s, std::plus());
  if (op == "sub") return each_lane<T, T>(s, std::minus());
  if (op == "mul") return each_lane<T, T>(s, std::multiplies());
  if (op == "div") return each_lane<T, T>(s, std::divides());
  if (op == "min") return each_lane<T, T>(s, [](T a, T b) { return std::fmin(a, b); });
  if (op == "max") return each_lane<T, T>(s, [](T a, T b) { return std::fmax(a, b); });
  if (op == "copysign") return each_lane<T, T>(s, [](T a, T b) { return std::copysign(b, a); });
  if (op == "fma") return each_lane<T, T, T>(s, [](T a, T b, T c) { return std::fma(a, b, c); });
  return {};
}

/// Sums and products are taken in 64 unsigned bits, which wrap as the GPU's do.
template <typename T>
Instruction integer(const Statement& s) {
  constexpr U32 kBits = 8 * sizeof(T);
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  const std::string& op = s.parts[0];
  const auto product = [shift = s.has("hi") ? kBits : 0](T a, T b) {
    return static_cast<U64>(Wide{a} * b >> shift);
  };
  const U64 kept = ~U64{0} >> (64 - kBits * (s.has("wide") ? 2 : 1));
  if (op == "mul") return each_lane<T, T>(s, [=](T a, T b) { return product(a, b) & kept; });
  if (op == "mad") {
    return each_lane<T, T, U64>(s, [=](T a, T b, U64 c) { return (product(a, b) + c) & kept; });
  }
  if (op == "add") return each_lane<U64, U64>(s, [](U64 a, U64 b) -> T { return a + b; });
  if (op == "sub") return each_lane<U64, U64>(s, [](U64 a, U64 b) -> T { return a - b; });
  if (op == "neg") return each_lane<U64>(s, [](U64 a) -> T { return -a; });
  if (op == "not") return each_lane<U64>(s, [](U64 a) -> T { return ~a; });
  if (op == "abs") return each_lane<T>(s, [](T a) -> T { return a > 0 ? a : 0 - a; });
  if (op == "div") return each_lane<T, T>(s, [](T a, T b) -> T { return b == 0 ? -1 : a / b; });
  if (op == "rem") return each_lane<T, T>(s, [](T a, T b) -> T { return b == 0 ? -1 : a % b; });
  if (op == "min") return each_lane<T, T>(s, [](T a, T b) { return std::min(a, b); });
  if (op == "max") return each_lane<T, T>(s, [](T a, T b) { return std::max(a, b); });
  if (op == "shl") {
    return each_lane<U64, U32>(s, [](U64 a, U32 by) -> T { return by < kBits ? a << by : 0; });
  }
  if (op == "shr") {
    return each_lane<T, U32>(s, [](T a, U32 by) -> T { return Wide{a} >> std::min(by, 64U); });
  }
  if (op == "bfe") {
    return each_lane<U64, U32, U32>(s, [](U64 a, U32 from, U32 bits) -> T {
      return static_cast<T>(a << (kBits - from - bits)) >> (kBits - bits);
    });
  }
  if (op == "bfi") {
    return each_lane<U64, U64, U32, U32>(s, [](U64 a, U64 b, U32 from, U32 bits) -> T {
      const U64 field = ((U64{1} << bits) - 1) << from;
      return (a << from & field) | (b & ~field);
    });
  }
  return {};
}

U32 permuted(U32 low, U32 high, U32 selectors) {
  U32 word = 0;
  for (U32 i = 0; i < 4; ++i, selectors >>= 4) {
    const U32 byte = (U64{high} << 32 | low) >> selectors % 8 * 8 & 0xff;
    word |= ((selectors & 8) == 0 ? byte : byte / 128 * 255) << 8 * i;
  }
  return word;
}

U32 reversed(U32 word) {
  U32 result = 0;
  for_lanes(word, [&](U32 bit) { result |= 0x80000000U >> bit; });
  return result;
}

Instruction bitwise(const Statement& s) {
  const std::string& op = s.parts[0];
  if (op == "and") return each_lane<U64, U64>(s, std::bit_and());
  if (op == "or") return each_lane<U64, U64>(s, std::bit_or());
  if (op == "xor") return each_lane<U64, U64>(s, std::bit_xor());
  if (op == "selp") {
    return each_lane<U64, U64, U64>(s, [](U64 a, U64 b, U64 p) { return p % 2 != 0 ? a : b; });
  }
  if (s.opcode == "not.pred") return each_lane<U64>(s, [](U64 p) { return ~p % 2; });
  if (s.opcode == "prmt.b32") return each_lane<U32, U32, U32>(s, permuted);
  if (s.opcode == "brev.b32") return each_lane<U32>(s, reversed);
  if (s.opcode == "popc.b32") return each_lane<U32>(s, std::popcount<U32>);
  if (s.opcode == "clz.b32") return each_lane<U32>(s, std::countl_zero<U32>);
  if (s.opcode == "bfind.shiftamt.u32") {
    return each_lane<U32>(s, [](U32 a) { return a == 0 ? -1 : std::countl_zero(a); });
  }
  return {};
}

}  // namespace

Instruction arithmetic_instruction(const Statement& s) {
  if (Instruction found = bitwise(s); found.run) return found;
  if (s.opcode == "mul.rn.bf16x2") {
    return each_lane<U32, U32>(s, [type = NarrowFloat::of("bf16")](U32 a, U32 b) {
      return type->nearest(double{type->value(a, 0)} * type->value(b, 0)) |
             type->nearest(double{type->value(a, 1)} * type->value(b, 1)) << 16;
    });
  }
  return with_type(s.parts.back(), [&]<typename T>(T) {
    if constexpr (sizeof(T) == 1) {
      return Instruction();
    } else if (s.has("setp")) {
      return comparison<T>(s);
    } else if constexpr (std::is_integral_v<T>) {
      return integer<T>(s);
    } else {
      return real<T>(s);
    }
  });
}

}  // namespace wavetune::emulator
