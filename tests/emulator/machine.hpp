// The state of one cluster of blocks, and what an instruction is to it.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <functional>
#include <stdexcept>
#include <utility>

#include "emulator/ptx.hpp"

namespace wavetune::emulator {

constexpr unsigned kLanes = 32;
/// A bit for each lane.
using Mask = std::uint32_t;
using Values = std::array<std::uint64_t, kLanes>;
/// Something that was started, and ends at a time that the scheduler picks.
using Completion = std::function<void()>;

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

template <typename Action>
void for_lanes(Mask lanes, const Action& action) {
  if (lanes == ~Mask{0}) {
    for (unsigned lane = 0; lane < kLanes; ++lane) action(lane);
    return;
  }
  for (; lanes != 0; lanes &= lanes - 1) action(static_cast<unsigned>(std::countr_zero(lanes)));
}

struct Block;
struct Cluster;

struct Warp {
  /// Lanes that are at the same instruction.
  struct Path {
    std::size_t at;
    Mask lanes;
  };

  template <typename T = std::uint64_t>
  [[nodiscard]] T get(Slot slot, unsigned lane) const {
    T value;
    std::memcpy(static_cast<void*>(&value), &slots[slot][lane], sizeof value);
    return value;
  }

  template <typename T>
  void set(Slot slot, unsigned lane, T value) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    slots[slot][lane] = bits;
  }

  [[nodiscard]] std::uint64_t address(const Operand& operand, unsigned lane) const {
    return get(operand.slots[0], lane) + operand.offset;
  }

  Block* block = nullptr;
  unsigned index = 0;
  Values* slots = nullptr;
  Mask live = 0;
  std::vector<Path> paths;
  /// The threads' own copies, and their stores by TMA. Each kind ends in order.
  std::deque<Completion> copies;
  std::deque<Completion> stores;
  /// How often the named barrier that it waits at had opened before.
  unsigned barrier_round = 0;
  std::array<unsigned, kLanes> cluster_arrivals{};
};

struct Block {
  struct NamedBarrier {
    unsigned arrived = 0;
    unsigned round = 0;
  };

  struct Mbarrier {
    void arrive(int arrivals, std::int64_t more_bytes = 0);

    int expected = 0;
    int pending = 0;
    std::int64_t bytes = 0;
    unsigned phase = 0;
  };

  /// An address in another block has that block's rank, plus 1, above these bits.
  static constexpr int kAddressBits = 24;

  /// These follow an address into the block that it names.
  std::byte* shared_at(std::uint32_t address, std::size_t bytes);
  Mbarrier& mbarrier_at(std::uint32_t address);
  Block& owner_of(std::uint32_t address);

  [[nodiscard]] unsigned live_warps() const;

  Cluster* cluster = nullptr;
  std::vector<Warp> warps;
  std::vector<std::byte> shared;
  std::vector<std::byte> local;
  std::array<NamedBarrier, 16> named_barriers{};
  std::map<std::uint32_t, Mbarrier> mbarriers;
};

struct Cluster {
  std::vector<Block> blocks;
  /// These end in any order.
  std::vector<Completion> transfers;
};

inline std::uint32_t in_block(std::uint32_t address, std::uint32_t rank) {
  return address % (1U << Block::kAddressBits) | (rank + 1) << Block::kAddressBits;
}

/// 16-byte units change places by the row of 128 bytes that they are in.
inline std::uint32_t swizzled(std::uint32_t address) { return address ^ (address >> 7) % 8 << 4; }

struct Instruction {
  std::function<void(Warp&, Mask)> run;
  /// Whether it waits for all lanes that have not ended.
  bool whole_warp = false;
  /// If set, the lanes go on only once this holds.
  std::function<bool(Warp&, Mask)> done;
};

/// Each gives nothing to run for an opcode of another kind.
Instruction arithmetic_instruction(const Statement& s);
Instruction conversion_instruction(const Statement& s);
Instruction memory_instruction(const Statement& s);
Instruction tensor_instruction(const Statement& s);
Instruction barrier_instruction(const Statement& s);
Instruction warp_instruction(const Statement& s);
Instruction matrix_instruction(const Statement& s);

/// Sets the first operand, in each lane, to `function` of the others.
template <typename... In, typename Action>
Instruction each_lane(const Statement& s, Action function) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) -> Instruction {
    return {[function, to = s.slot(0), from = std::array<Slot, sizeof...(I)>{s.slot(I + 1)...}](
                Warp& warp, Mask lanes) {
      for_lanes(lanes, [&](unsigned lane) {
        warp.set(to, lane, function(warp.get<In>(from[I], lane)...));
      });
    }};
  }(std::index_sequence_for<In...>());
}

/// Calls `use` with a zero of the type that PTX calls `name`.
template <typename Use>
Instruction with_type(std::string_view name, const Use& use) {
  if (name == "f32") return use(float{});
  if (name == "f64") return use(double{});
  if (name == "s8") return use(std::int8_t{});
  if (name == "u8" || name == "b8") return use(std::uint8_t{});
  if (name == "s16") return use(std::int16_t{});
  if (name == "s32") return use(std::int32_t{});
  if (name == "s64") return use(std::int64_t{});
  if (name == "u16" || name == "b16") return use(std::uint16_t{});
  if (name == "u32" || name == "b32") return use(std::uint32_t{});
  if (name == "u64" || name == "b64") return use(std::uint64_t{});
  return {};
}

}  // namespace wavetune::emulator
