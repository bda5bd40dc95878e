// Copies by TMA.
#include "emulator/tensor_map.hpp"

#include "emulator/machine.hpp"

namespace wavetune::emulator {
namespace {

constexpr std::uint32_t kUnit = 16;

struct Box {
  Box(const Warp& warp, const Operand& operand, unsigned lane, std::uint32_t start)
      : map(*warp.get<const TensorMap*>(operand[0], lane)), shared(start) {
    require(map.rank + 1 == operand.slots.size(), "a tensor map of another rank");
    for (std::uint32_t axis = 0; axis < map.rank; ++axis) {
      corner[axis] = warp.get<std::int32_t>(operand[axis + 1], lane);
      bytes *= map.box[axis];
    }
    require(shared % 128 == 0 && corner[0] * map.stride_bytes[0] % kUnit == 0, "a misaligned box");
  }

  /// Calls action(in shared memory, in the tensor, bytes inside the tensor) for each unit.
  template <typename Action>
  void for_units(Block& block, const Action& action) const {
    const auto element = static_cast<std::uint32_t>(map.stride_bytes[0]);
    for (std::uint32_t offset = 0; offset < bytes; offset += kUnit) {
      std::byte* global = map.data;
      std::uint64_t inside = kUnit;
      for (std::uint32_t axis = 0, rest = offset / element; axis < map.rank;
           rest /= map.box[axis++]) {
        const std::uint64_t index = corner[axis] + rest % map.box[axis];
        if (axis == 0) inside = std::min(inside, (map.lengths[0] - index) * element);
        if (index >= map.lengths[axis]) inside = 0;
        if (inside > 0) global += index * map.stride_bytes[axis];
      }
      const std::uint32_t at = shared + offset;
      action(block.shared_at(map.swizzles ? swizzled(at) : at, kUnit), global, inside);
    }
  }

  TensorMap map;
  std::uint32_t shared;
  std::array<std::int64_t, 5> corner{};
  std::uint32_t bytes = map.stride_bytes[0];
};

/// The destination holds NaN until the copy has ended.
void load(Block& block, const Box& box, std::uint32_t barrier) {
  std::memset(block.shared_at(box.shared, box.bytes), 0xff, box.bytes);
  block.cluster->transfers.emplace_back([&block, box, barrier] {
    box.for_units(block, [](std::byte* to, const std::byte* from, std::size_t inside) {
      std::fill(std::copy_n(from, inside, to), to + kUnit, std::byte{});
    });
    block.mbarrier_at(barrier).arrive(0, -std::int64_t{box.bytes});
  });
}

void start(const Statement& s, Warp& warp, unsigned lane) {
  Block& block = *warp.block;
  if (s.has("bulk_group")) {
    const Box box(warp, s.operands[0], lane, warp.address(s.operands[1], lane));
    warp.stores.emplace_back([&block, box] {
      box.for_units(block, [](const std::byte* from, std::byte* to, std::size_t inside) {
        std::copy_n(from, inside, to);
      });
    });
    return;
  }
  const Box box(warp, s.operands[1], lane, warp.address(s.operands[0], lane));
  const auto barrier = static_cast<std::uint32_t>(warp.address(s.operands[2], lane));
  if (!s.has("multicast::cluster")) return load(block, box, barrier);
  for_lanes(warp.get<std::uint16_t>(s.slot(3), lane),
            [&](unsigned rank) { load(block.cluster->blocks.at(rank), box, barrier); });
}

}  // namespace

bool TensorMap::valid() const {
  const std::uint64_t row = box[0] * stride_bytes[0];
  bool fine = reinterpret_cast<std::uintptr_t>(data) % kUnit == 0 && row % kUnit == 0 &&
              (!swizzles || row <= 128);
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    fine = fine && lengths[axis] - 1 < 1ULL << 32 && box[axis] - 1 < 256 &&
           (axis == 0 || (stride_bytes[axis] % kUnit == 0 && stride_bytes[axis] < 1ULL << 40));
  }
  return fine;
}

Instruction tensor_instruction(const Statement& s) {
  if (!s.has("bulk")) return {};
  // Our kernels make each store a group of its own.
  if (s.has("commit_group")) return {[](Warp&, Mask) {}};
  if (s.has("wait_group")) {
    return {
        [](Warp&, Mask) {}, false,
        [most = s.slot(0)](Warp& warp, Mask) { return warp.stores.size() <= warp.get(most, 0); }};
  }
  return {[s](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](unsigned lane) { start(s, warp, lane); });
  }};
}

}  // namespace wavetune::emulator
