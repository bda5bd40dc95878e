// wgmma. Each warp multiplies its 16 rows at once, in fp32.
#include "emulator/floats.hpp"
#include "emulator/machine.hpp"

namespace wavetune::emulator {
namespace {

using U32 = std::uint32_t;

constexpr U32 kRows = 16;
constexpr U32 kMostDepth = 32;

/// Calls use(row, k, value) for `rows` rows from `first` of the operand that a descriptor names.
template <typename Use>
void read_operand(Block& block, std::uint64_t descriptor, const NarrowFloat& type, U32 first,
                  U32 rows, bool transposed, const Use& use) {
  require(descriptor >> 62 == 1, "only the 128-byte swizzle is emulated");
  const auto field = [&](int from) { return static_cast<U32>(descriptor >> from & 0x3fff) << 4; };
  const U32 in_word = 32 / type.bits();
  // A unit of 16 bytes runs along K, or if transposed along the rows.
  for (U32 unit = 0; unit < 2 * rows; ++unit) {
    const U32 row = transposed ? unit / 16 * 8 : unit / 2;
    const U32 k = transposed ? unit % 16 : unit % 2 * 4 * in_word;
    const U32 line = transposed ? k : first + row;
    const U32 along = transposed ? row / 64 * field(16) + row % 64 * 2 : unit % 2 * 16;
    std::array<U32, 4> words{};
    std::memcpy(
        words.data(),
        block.shared_at(swizzled(field(0) + line / 8 * field(32) + line % 8 * 128 + along), 16),
        16);
    for (U32 i = 0; const U32 word : words) {
      for (U32 j = 0; j < in_word; ++j, ++i) {
        use(transposed ? row + i : row, transposed ? k : k + i, type.value(word, j));
      }
    }
  }
}

void multiply(const Statement& s, const NarrowFloat& type, Warp& warp) {
  const Operand& sums = s.operands[0];
  const Operand& a = s.operands[1];
  const auto columns = static_cast<U32>(2 * sums.slots.size());
  std::array<std::array<float, kRows>, kMostDepth> left{};
  std::array<std::array<float, kMostDepth>, 256> right;
  if (a.slots.size() == 1) {
    read_operand(*warp.block, warp.get(a[0], 0), type, warp.index % 4 * kRows, kRows, false,
                 [&](U32 row, U32 k, float value) { left[k][row] = value; });
  } else {
    require(type.bits() == 16, "8-bit fragments are not emulated");
    for (U32 i = 0; i < 8 * kLanes; ++i) {
      const U32 lane = i / 8;
      left[i / 4 % 2 * 8 + lane % 4 * 2 + i % 2][i / 2 % 2 * 8 + lane / 4] =
          type.value(warp.get<U32>(a[i / 2 % 4], lane), i % 2);
    }
  }
  const bool transposed = type.bits() == 16 && warp.get(s.operands.back()[0], 0) != 0;
  read_operand(*warp.block, warp.get(s.slot(2), 0), type, 0, columns, transposed,
               [&](U32 column, U32 k, float value) { right[column][k] = value; });
  const bool keeps = warp.get(s.slot(3), 0) % 2 != 0;
  for (U32 column = 0; column < columns; ++column) {
    std::array<float, kRows> products{};
    for (U32 k = 0; k < 256 / type.bits(); ++k) {
      for (U32 row = 0; row < kRows; ++row) products[row] += left[k][row] * right[column][k];
    }
    for (U32 row = 0; row < kRows; ++row) {
      const Slot slot = sums.slots[column / 8 * 4 + row / 8 * 2 + column % 2];
      const U32 lane = row % 8 * 4 + column % 8 / 2;
      warp.set(slot, lane, products[row] + (keeps ? warp.get<float>(slot, lane) : 0));
    }
  }
}

}  // namespace

Instruction matrix_instruction(const Statement& s) {
  if (!s.has("wgmma")) return {};
  if (!s.has("mma_async")) return {[](Warp&, Mask) {}, true};
  return {
      [s, type = NarrowFloat::of(s.parts.back())](Warp& warp, Mask) { multiply(s, *type, warp); },
      true};
}

}  // namespace wavetune::emulator
