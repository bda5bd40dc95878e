// Loads, stores and the threads' own asynchronous copies. A global address is the host's.
#include "emulator/machine.hpp"

namespace wavetune::emulator {
namespace {

bool in_shared_memory(const Statement& s) {
  return s.has("shared") || s.has("shared::cta") || s.has("shared::cluster");
}

std::byte* place(Warp& warp, std::uint64_t address, bool shared, std::size_t bytes) {
  require((address & (bytes - 1)) == 0, "a misaligned address");
  return shared ? warp.block->shared_at(address, bytes) : std::bit_cast<std::byte*>(address);
}

template <typename T>
Instruction load(const Statement& s) {
  using Wide =
      std::conditional_t<std::is_floating_point_v<T>, T,
                         std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>;
  return {[to = s.operands[0].slots, from = s.operands[1], shared = in_shared_memory(s)](
              Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](unsigned lane) {
      const auto* at = reinterpret_cast<const T*>(
          place(warp, warp.address(from, lane), shared, sizeof(T) * to.size()));
      for (const Slot slot : to) warp.set(slot, lane, Wide{*at++});
    });
  }};
}

Instruction store(const Statement& s) {
  return {[s, bytes = type_bytes(s.parts.back()), shared = in_shared_memory(s),
           sends = s.has("async")](Warp& warp, Mask lanes) {
    const std::vector<Slot>& from = s.operands[1].slots;
    const std::size_t all = bytes * from.size();
    for_lanes(lanes, [&](unsigned lane) {
      const std::uint64_t to = warp.address(s.operands[0], lane);
      std::array<std::byte, 32> data{};
      for (std::size_t i = 0; i < from.size(); ++i) {
        std::memcpy(&data[i * bytes], &warp.slots[from[i]][lane], bytes);
      }
      const auto write = [=, &warp] {
        std::memcpy(place(warp, to, shared, all), data.data(), all);
      };
      if (!sends) return write();
      warp.block->cluster->transfers.emplace_back(
          [=, &warp, barrier = warp.address(s.operands[2], lane)] {
            write();
            warp.block->mbarrier_at(barrier).arrive(0, -static_cast<std::int64_t>(all));
          });
    });
  }};
}

Instruction atomic(const Statement& s) {
  if (!s.has("add") && !s.has("min")) return {};
  return with_type(s.parts.back(), [&]<typename T>(T) -> Instruction {
    return {[s](Warp& warp, Mask lanes) {
      for_lanes(lanes, [&](unsigned lane) {
        T& value = *reinterpret_cast<T*>(
            place(warp, warp.address(s.operands[1], lane), in_shared_memory(s), sizeof(T)));
        const T given = warp.get<T>(s.slot(2), lane);
        warp.set(s.slot(0), lane, value);
        value = s.has("add") ? value + given : std::min(value, given);
      });
    }};
  });
}

Instruction copy(const Statement& s) {
  return {[s](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](unsigned lane) {
      const auto bytes = warp.get<std::uint32_t>(s.slot(2), lane);
      std::byte* const to = place(warp, warp.address(s.operands[0], lane), true, bytes);
      const std::byte* const from = place(warp, warp.address(s.operands[1], lane), false, bytes);
      std::memset(to, 0xff, bytes);
      warp.copies.emplace_back([=, read = warp.get<std::uint32_t>(s.slot(3), lane)] {
        std::fill(std::copy_n(from, read, to), to + bytes, std::byte{});
      });
    });
  }};
}

Instruction convert_address(const Statement& s) {
  if (!s.has("shared")) return each_lane<std::uint64_t>(s, std::identity());
  return {[s](Warp& warp, Mask lanes) {
    const auto base = reinterpret_cast<std::uint64_t>(warp.block->shared.data());
    for_lanes(lanes, [&](unsigned lane) {
      warp.set(s.slot(0), lane, warp.address(s.operands[1], lane) + (s.has("to") ? -base : base));
    });
  }};
}

}  // namespace

Instruction memory_instruction(const Statement& s) {
  if (s.has("ld")) return with_type(s.parts.back(), [&]<typename T>(T) { return load<T>(s); });
  if (s.has("st")) return store(s);
  if (s.has("atom")) return atomic(s);
  if (s.has("cvta")) return convert_address(s);
  if (s.has("mapa")) return each_lane<std::uint32_t, std::uint32_t>(s, in_block);
  if (s.has("cp") && (s.has("ca") || s.has("cg"))) return copy(s);
  if (s.opcode == "cp.async.wait_all") {
    return {[](Warp&, Mask) {}, false, [](Warp& warp, Mask) { return warp.copies.empty(); }};
  }
  return {};
}

}  // namespace wavetune::emulator
