// Named barriers, the cluster's barrier and mbarriers.
#include "emulator/machine.hpp"

namespace wavetune::emulator {
namespace {

Instruction named_barrier(const Statement& s) {
  const auto barrier_of = [number = s.slot(0)](Warp& warp) -> Block::NamedBarrier& {
    return warp.block->named_barriers.at(warp.get<unsigned>(number, std::countr_zero(warp.live)));
  };
  // Warps that have ended count as arrived where no number of threads is given.
  const auto open_if_full = [=](Warp& warp) {
    const unsigned threads = s.operands.size() > 1 ? warp.get<unsigned>(s.slot(1), 0)
                                                   : kLanes * warp.block->live_warps();
    Block::NamedBarrier& barrier = barrier_of(warp);
    if (barrier.arrived >= threads) barrier = {0, barrier.round + 1};
  };
  return {[=](Warp& warp, Mask) {
            warp.barrier_round = barrier_of(warp).round;
            barrier_of(warp).arrived += kLanes;
          },
          true,
          [=, waits = s.has("sync")](Warp& warp, Mask) {
            open_if_full(warp);
            return !waits || barrier_of(warp).round != warp.barrier_round;
          }};
}

bool cluster_has_arrived(Warp& warp, Mask lanes) {
  const unsigned own = warp.cluster_arrivals.at(std::countr_zero(lanes));
  bool all = true;
  for (const Block& block : warp.block->cluster->blocks) {
    for (const Warp& other : block.warps) {
      for_lanes(other.live, [&](unsigned lane) { all &= other.cluster_arrivals[lane] >= own; });
      if (!all) return false;
    }
  }
  return true;
}

Instruction mbarrier_wait(const Statement& s) {
  const auto ended = [at = s.operands[1], parity = s.slot(2)](Warp& warp, unsigned lane) {
    return (warp.block->mbarrier_at(warp.address(at, lane)).phase ^ warp.get(parity, lane)) % 2 !=
           0;
  };
  const auto test = [=, to = s.slot(0)](Warp& warp, Mask lanes) {
    bool all = true;
    for_lanes(lanes, [&](unsigned lane) {
      warp.set(to, lane, ended(warp, lane));
      all &= warp.get<bool>(to, lane);
    });
    return all;
  };
  if (s.has("test_wait")) return {test};
  return {[](Warp&, Mask) {}, false,
          [=](Warp& warp, Mask lanes) {
            return ended(warp, std::countr_zero(lanes)) && test(warp, lanes);
          }};
}

void change_mbarrier(const Statement& s, Warp& warp, unsigned lane) {
  Block& block = *warp.block;
  if (s.has("init")) {
    const int count = warp.get<int>(s.slot(1), lane);
    block.mbarriers[warp.address(s.operands[0], lane)] = {count, count};
  } else if (s.has("cp")) {
    const std::uint32_t at = warp.address(s.operands[0], lane);
    if (!s.has("noinc")) ++block.mbarrier_at(at).pending;
    warp.copies.emplace_back([&block, at] { block.mbarrier_at(at).arrive(1); });
  } else {
    block.mbarrier_at(warp.address(s.operands[1], lane))
        .arrive(1, s.has("expect_tx") ? warp.get<int>(s.slot(2), lane) : 0);
  }
}

}  // namespace

void Block::Mbarrier::arrive(int arrivals, std::int64_t more_bytes) {
  pending -= arrivals;
  bytes += more_bytes;
  require(pending >= 0, "more arrivals than an mbarrier's phase expects");
  if (pending > 0 || bytes != 0) return;
  pending = expected;
  ++phase;
}

Instruction barrier_instruction(const Statement& s) {
  if (s.opcode == "bar.sync" || s.opcode == "bar.arrive") return named_barrier(s);
  if (s.opcode == "barrier.cluster.wait") return {[](Warp&, Mask) {}, false, cluster_has_arrived};
  if (s.opcode.starts_with("barrier.cluster.arrive")) {
    return {[](Warp& warp, Mask lanes) {
      for_lanes(lanes, [&](unsigned lane) { ++warp.cluster_arrivals[lane]; });
    }};
  }
  if (!s.has("mbarrier")) return {};
  if (s.has("parity")) return mbarrier_wait(s);
  return {[s](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](unsigned lane) { change_mbarrier(s, warp, lane); });
  }};
}

}  // namespace wavetune::emulator
