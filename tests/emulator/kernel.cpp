#include "emulator/kernel.hpp"

#include <fmt/format.h>

namespace wavetune::emulator {
namespace {

/// The same on every run.
std::size_t random_below(std::size_t end) {
  static std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  return random() % end;
}

/// Memory is coherent here, and kernels run one after the other.
bool changes_nothing(const Statement& s) {
  return s.has("fence") || s.has("membar") || s.has("prefetch") || s.has("createpolicy") ||
         s.has("griddepcontrol") || s.has("nanosleep") || s.has("bra") || s.has("ret");
}

Instruction instruction_for(const Statement& s) {
  if (changes_nothing(s)) return {};
  for (const auto kind :
       {matrix_instruction, warp_instruction, tensor_instruction, barrier_instruction,
        memory_instruction, conversion_instruction, arithmetic_instruction}) {
    if (Instruction found = kind(s); found.run) return found;
  }
  throw std::runtime_error(s.opcode + " is not emulated");
}

/// These end at least one of what is under way, if anything is.
bool end_front(std::deque<Completion>& queue) {
  if (queue.empty()) return false;
  for (std::size_t count = 1 + random_below(queue.size()); count > 0; --count) {
    queue.front()();
    queue.pop_front();
  }
  return true;
}

bool end_any(std::vector<Completion>& transfers) {
  if (transfers.empty()) return false;
  for (std::size_t count = 1 + random_below(transfers.size()); count > 0; --count) {
    std::swap(transfers[random_below(transfers.size())], transfers.back());
    transfers.back()();
    transfers.pop_back();
  }
  return true;
}

/// Puts the earliest path first, which brings lanes together again soonest.
void join_paths(std::vector<Warp::Path>& paths) {
  std::ranges::sort(paths, {}, &Warp::Path::at);
  for (std::size_t i = 1; i < paths.size(); ++i) {
    if (paths[i].at == paths[i - 1].at) paths[i].lanes |= std::exchange(paths[i - 1].lanes, 0);
  }
  std::erase_if(paths, [](const Warp::Path& path) { return path.lanes == 0; });
}

}  // namespace

Block& Block::owner_of(std::uint32_t address) {
  const std::uint32_t rank = address >> kAddressBits;
  Block& owner = rank == 0 ? *this : cluster->blocks.at(rank - 1);
  require(rank == 0 || owner.live_warps() > 0, "an access to a block that has ended");
  return owner;
}

std::byte* Block::shared_at(std::uint32_t address, std::size_t bytes) {
  const std::uint32_t offset = address % (1U << kAddressBits);
  require(offset + bytes <= shared.size(), "an access past the end of shared memory");
  return &owner_of(address).shared[offset];
}

Block::Mbarrier& Block::mbarrier_at(std::uint32_t address) {
  Block& owner = owner_of(address);
  const auto found = owner.mbarriers.find(address % (1U << kAddressBits));
  require(found != owner.mbarriers.end(), "an mbarrier that is not initialised");
  require(owner.live_warps() > 0, "a copy into a block that has ended");
  return found->second;
}

unsigned Block::live_warps() const {
  return std::ranges::count_if(warps, [](const Warp& warp) { return warp.live != 0; });
}

Kernel::Kernel(std::string_view ptx, std::string_view name) : function_(read_function(ptx, name)) {
  for (const Statement& s : function_.statements) instructions_.push_back(instruction_for(s));
  for (const auto& [text, slot] : function_.slots) {
    if (text[0] == '-' || std::isdigit(text[0]) != 0)
      numbers_.emplace_back(slot, number_bits(text));
  }
}

std::vector<Variable> Kernel::bind(const void* const* arguments) const {
  std::vector<Variable> variables = function_.variables;
  for (Variable& variable : variables) {
    if (variable.space != ".param") continue;
    std::memcpy(variable.bytes.data(), *arguments++, variable.bytes.size());
  }
  std::erase_if(variables, [&](const Variable& v) { return !function_.slots.contains(v.name); });
  std::ranges::stable_partition(variables, [](const Variable& v) { return !v.bytes.empty(); });
  return variables;
}

void Kernel::run(const Geometry& geometry, const std::vector<Variable>& variables) const {
  require(geometry.grid[0] % geometry.cluster_blocks == 0, "a grid that is not of whole clusters");
  const std::size_t warps = (geometry.threads + kLanes - 1) / kLanes;
  // Kept, as clearing this much would take longer than a small kernel does.
  static std::vector<Values> slots;
  slots.resize(std::max(slots.size(), geometry.cluster_blocks * warps * function_.slots.size()));
  const auto [x, y, z] = geometry.grid;
  for (std::size_t index = 0; index < std::size_t{x} * y * z;) {
    Cluster cluster{std::vector<Block>(geometry.cluster_blocks)};
    Values* next = slots.data();
    for (Block& block : cluster.blocks) {
      block.cluster = &cluster;
      for (unsigned i = 0; i < warps; ++i, next += function_.slots.size()) {
        const Mask lanes = ~Mask{0} >> (kLanes - std::min(geometry.threads - i * kLanes, kLanes));
        block.warps.push_back({&block, i, next, lanes, {{0, lanes}}});
      }
      start(block, geometry, variables, index++);
    }
    run(cluster);
  }
}

void Kernel::start(Block& block, const Geometry& geometry, const std::vector<Variable>& variables,
                   std::size_t index) const {
  const auto give = [&](const std::string& name, std::uint64_t value, unsigned each_thread = 0) {
    const auto found = function_.slots.find(name);
    if (found == function_.slots.end()) return;
    for (unsigned i = 0; i < block.warps.size() * kLanes; ++i) {
      block.warps[i / kLanes].set(found->second, i % kLanes,
                                  value + std::uint64_t{i} * each_thread);
    }
  };
  for (std::size_t axis = 0; axis < 3; index /= geometry.grid[axis++]) {
    const char letter = "xyz"[axis];
    give(fmt::format("%ctaid.{}", letter), index % geometry.grid[axis]);
    give(fmt::format("%nctaid.{}", letter), geometry.grid[axis]);
    give(fmt::format("%tid.{}", letter), 0, axis == 0 ? 1 : 0);
    give(fmt::format("%ntid.{}", letter), axis == 0 ? geometry.threads : 1);
  }
  std::size_t end = 1024;
  for (const Variable& variable : variables) {
    const std::size_t bytes = variable.bytes.size();
    if (variable.space == ".shared") {
      end = (end + 1023) / 1024 * 1024;
      give(variable.name, end);
      end += bytes == 0 ? geometry.shared_bytes : bytes;
    } else if (variable.space == ".local") {
      block.local.resize(bytes * block.warps.size() * kLanes);
      give(variable.name, reinterpret_cast<std::uint64_t>(block.local.data()), bytes);
    } else {
      give(variable.name, reinterpret_cast<std::uint64_t>(variable.bytes.data()));
    }
  }
  block.shared.assign(end, std::byte{0xff});
  for (const Warp& warp : block.warps) {
    for (const auto& [slot, bits] : numbers_) warp.slots[slot].fill(bits);
  }
}

void Kernel::run(Cluster& cluster) const {
  std::vector<Warp*> warps;
  for (Block& block : cluster.blocks) {
    for (Warp& warp : block.warps) warps.push_back(&warp);
  }
  // Some warps and copies sit a round out, unless nothing happened in the last one.
  for (bool all = false;;) {
    const auto takes_part = [&] { return all || random_below(3) == 0; };
    bool moved = takes_part() && end_any(cluster.transfers);
    for (Warp* warp : warps) {
      if (takes_part()) moved |= run(*warp, 1 + random_below(2000));
      if (takes_part()) moved |= end_front(warp->copies);
      if (takes_part()) moved |= end_front(warp->stores);
    }
    if (all && !moved) break;
    all = !moved;
  }
  if (std::ranges::any_of(cluster.blocks, &Block::live_warps)) report_deadlock(cluster);
}

bool Kernel::run(Warp& warp, unsigned most_steps) const {
  unsigned steps = 0;
  for (std::size_t path = 0; path < warp.paths.size() && steps < most_steps;) {
    const std::size_t at = warp.paths[path].at / 2;
    try {
      if (!step(warp, path++)) continue;
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("{}, at instruction {} ({}) in warp {}", error.what(),
                                           at, function_.statements[at].opcode, warp.index));
    }
    if (warp.paths.size() > 1 || warp.live == 0) join_paths(warp.paths);
    path = 0;
    ++steps;
  }
  return steps > 0;
}

bool Kernel::step(Warp& warp, std::size_t path) const {
  auto& [at, all] = warp.paths[path];
  const Statement& s = function_.statements.at(at / 2);
  const Instruction& instruction = instructions_[at / 2];
  Mask lanes = all;
  if (s.guard != 0) {
    for_lanes(all, [&](unsigned lane) {
      if ((warp.get(s.guard, lane) % 2 != 0) == s.guard_negated) lanes ^= 1U << lane;
    });
  }
  if (at % 2 == 1) {
    if (!instruction.done(warp, lanes)) return false;
    ++at;
    return true;
  }
  if (instruction.whole_warp && all != warp.live) return false;
  at += instruction.done && lanes != 0 ? 1 : 2;
  if (lanes == 0) return true;
  if (instruction.run) {
    instruction.run(warp, lanes);
  } else if (s.parts[0] == "ret") {
    all &= ~lanes;
    warp.live &= ~lanes;
  } else if (s.parts[0] == "bra") {
    all &= ~lanes;
    warp.paths.push_back({2 * s.target, lanes});
  }
  return true;
}

void Kernel::report_deadlock(const Cluster& cluster) const {
  std::string text = "a deadlock";
  for (const Block& block : cluster.blocks) {
    for (const Warp& warp : block.warps) {
      for (const auto [at, lanes] : warp.paths) {
        text += fmt::format("\n  block {}, warp {}, lanes {:08x}: instruction {} ({})",
                            &block - cluster.blocks.data(), warp.index, lanes, at / 2,
                            function_.statements[at / 2].opcode);
      }
    }
  }
  throw std::runtime_error(text);
}

}  // namespace wavetune::emulator
