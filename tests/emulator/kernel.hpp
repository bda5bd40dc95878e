// Runs a kernel's PTX on the CPU. docs/architecture.md says what that can and cannot show.
#pragma once

#include <random>

#include "emulator/machine.hpp"

namespace wavetune::emulator {

struct Geometry {
  std::array<unsigned, 3> grid;
  unsigned threads;
  unsigned cluster_blocks;
  unsigned shared_bytes;
};

/// Its functions throw std::runtime_error, naming the instruction.
class Kernel {
 public:
  Kernel(std::string_view ptx, std::string_view name);

  /// The kernel's variables, with a copy of these arguments.
  [[nodiscard]] std::vector<Variable> bind(const void* const* arguments) const;

  /// One cluster at a time. Its warps take turns, and its copies end, in a random order.
  void run(const Geometry& geometry, const std::vector<Variable>& variables) const;

 private:
  void start(Block& block, const Geometry& geometry, const std::vector<Variable>& variables,
             std::size_t index) const;
  void run(Cluster& cluster) const;
  /// These return whether anything happened.
  bool run(Warp& warp, unsigned most_steps) const;
  bool step(Warp& warp, std::size_t path) const;
  [[noreturn]] void report_deadlock(const Cluster& cluster) const;

  Function function_;
  /// A path is at twice a statement's index, or at one more while it waits for that to be done.
  std::vector<Instruction> instructions_;
  std::vector<std::pair<Slot, std::uint64_t>> numbers_;
};

}  // namespace wavetune::emulator
