#include "measure/simulator/gpu.hpp"

#include <array>
#include <limits>

#include "family/core/mapping.hpp"
#include "family/core_shape.hpp"
#include "measure/simulator/dispatch.hpp"

namespace wavetune::detail {
namespace {

struct Rates {
  std::string_view device;
  double tflops;
  double terabytes_per_s;
};

/// Round figures for dense bf16 and memory bandwidth, somewhat under the data sheets'.
constexpr std::array<Rates, 7> kRates{{{"a100", 280, 1.8},
                                       {"h20", 140, 3.5},
                                       {"h100", 800, 3.0},
                                       {"h200", 800, 4.3},
                                       {"b200", 1700, 7.0},
                                       {"mi308x", 200, 4.0},
                                       {"mi355x", 1700, 6.5}}};

constexpr double kElementBytes = 2;
constexpr double kLaunchUs = 1.5;
constexpr double kLoadLatencyUs = 0.6;
constexpr double kSmLoadBytesPerUs = 80e3;
constexpr double kBlockJitter = 0.03;
constexpr int kHeadSize = 128;
/// For the blocks of a split to meet, before they exchange their sums.
constexpr double kMeetingUs = 0.8;
/// A cluster lies within one group of about this many SMs.
constexpr int kGroupSms = 16;
/// A warpgroup multiplies this many rows at once.
constexpr std::int64_t kWarpgroupRows = 64;
constexpr int kLoadingWarps = 4;
/// Row tiles that sweep across the columns together.
constexpr std::int64_t kBandTiles = 8;

/// Data that several blocks read.
struct Strip {
  std::size_t id;
  double bytes;
};

struct Block {
  std::int64_t iterations;
  std::array<Strip, 2> reads;
  double written_bytes;
  /// The share of the tile's rows that it multiplies.
  double height = 1;
};

/// One iteration of a block's loop.
struct Iteration {
  double flops;
  double loaded_bytes;
};

Iteration iteration_of(Mapping mapping, const Config& config, double head_dim) {
  const auto m = static_cast<double>(config.at("block_m"));
  const auto n = static_cast<double>(config.at("block_n"));
  // The softmax between attention's two products costs about a third as much again.
  if (mapping == Mapping::attention)
    return {5.3 * m * n * head_dim, 2 * n * head_dim * kElementBytes};
  const auto k = static_cast<double>(config.at("block_k"));
  const double rows = config.value_or("swap_ab", 1) == 0 ? std::max<double>(m, kWarpgroupRows) : m;
  // The blocks of a cluster each load a part of what they share.
  const double lines = m / static_cast<double>(config.value_or("cluster_n", 1)) +
                       n / static_cast<double>(config.value_or("cluster_m", 1));
  return {2 * rows * n * k, lines * k * kElementBytes};
}

std::vector<Block> blocks_of(const core::Grouped& shape, const Config& config,
                             std::size_t& strips) {
  const std::int64_t tile_m = config.at("block_m");
  const std::int64_t tile_n = config.at("block_n");
  const std::int64_t row_step = config.value_or("row_step", tile_m);
  const std::int64_t cluster_rows = tile_m * config.value_or("cluster_m", 1);
  const std::int64_t n = round_up(shape.n, tile_n * config.value_or("cluster_n", 1));
  const std::int64_t iterations = ceil_div(shape.k, config.at("block_k"));
  const double line_bytes = static_cast<double>(shape.k) * kElementBytes;
  std::vector<Block> blocks;
  for (const std::int64_t used_m : std::span(shape.rows, shape.count)) {
    const std::int64_t m = round_up(used_m, cluster_rows);
    const std::size_t first_row_strip = strips;
    const std::size_t first_column_strip = strips + ceil_div(m, tile_m);
    strips = first_column_strip + ceil_div(n, tile_n);
    for (std::int64_t band = 0; band < m; band += kBandTiles * tile_m) {
      for (std::int64_t j = 0; j * tile_n < n; ++j) {
        for (std::int64_t i = band / tile_m; i * tile_m < std::min(m, band + kBandTiles * tile_m);
             ++i) {
          const std::int64_t used = std::clamp<std::int64_t>(used_m - i * tile_m, 0, tile_m);
          const auto rows = static_cast<double>(used);
          const auto columns =
              static_cast<double>(std::clamp<std::int64_t>(shape.n - j * tile_n, 0, tile_n));
          const auto multiplied = static_cast<double>(std::max(round_up(used, row_step), row_step));
          blocks.push_back({iterations,
                            {{{first_row_strip + i, rows * line_bytes},
                              {first_column_strip + j, columns * line_bytes}}},
                            rows * columns * kElementBytes,
                            multiplied / static_cast<double>(tile_m)});
        }
      }
    }
  }
  return blocks;
}

std::vector<Block> blocks_of(const core::Gemm& shape, const Config& config, std::size_t& strips) {
  const auto rows = static_cast<std::int32_t>(shape.m);
  return blocks_of(core::Grouped::of_rows(&rows, 1, shape.n, shape.k), config, strips);
}

std::vector<Block> blocks_of(const core::Custom& /*shape*/, const Config& /*config*/,
                             std::size_t& /*strips*/) {
  return {};
}

std::vector<Block> blocks_of(const core::Attention& shape, const Config& config,
                             std::size_t& strips) {
  const std::int64_t pack =
      core::packed_heads(shape.heads / shape.kv_heads, config.value_or("pack_heads", 1));
  const std::int64_t tile_m = config.at("block_m") / pack;
  const std::int64_t tile_n = config.at("block_n");
  const std::int64_t queries = shape.q_len;
  const std::int64_t keys = shape.kv_len;
  const double token_bytes = static_cast<double>(shape.head_dim) * kElementBytes;
  strips = shape.batch * shape.kv_heads;
  std::vector<Block> blocks;
  for (std::int64_t head = 0; head < shape.batch * shape.heads; head += pack) {
    const Strip keys_and_values{static_cast<std::size_t>(head / (shape.heads / shape.kv_heads)),
                                2 * static_cast<double>(keys) * token_bytes};
    for (std::int64_t first = 0; first < queries; first += tile_m) {
      const std::int64_t end = std::min(first + tile_m, queries);
      const double own_bytes = static_cast<double>((end - first) * pack) * token_bytes;
      blocks.push_back({ceil_div(shape.causal != 0 ? keys - queries + end : keys, tile_n),
                        {{keys_and_values, {strips++, own_bytes}}},
                        own_bytes});
    }
  }
  return blocks;
}

/// One of the `parts` blocks that share a tile's loop.
Block part_of(Block block, std::int64_t part, std::int64_t parts) {
  block.iterations = ceil_div(block.iterations, parts);
  block.written_bytes /= static_cast<double>(parts);
  for (Strip& strip : block.reads)
    strip = {strip.id * parts + part, strip.bytes / static_cast<double>(parts)};
  return block;
}

template <typename... Sides>
double product(Sides... sides) {
  return (static_cast<double>(sides) * ...);
}

double elements_of(const core::Gemm& x) {
  return product(x.m, x.n) + product(x.m, x.k) + product(x.n, x.k);
}
double elements_of(const core::Grouped& x) {
  return product(x.total, x.n) + product(x.total, x.k) + product(x.experts, x.n, x.k);
}
double elements_of(const core::Attention& x) {
  return product(2, x.batch, x.head_dim, product(x.heads, x.q_len) + product(x.kv_heads, x.kv_len));
}
double elements_of(const core::Custom& /*shape*/) { return 0; }

/// Device memory behind a cache that holds whatever was touched within its last `capacity` bytes.
class MemoryBus {
 public:
  MemoryBus(std::size_t strips, double capacity_bytes, double bytes_per_us)
      : touched_at_(strips, -std::numeric_limits<double>::infinity()),
        capacity_bytes_(capacity_bytes),
        bytes_per_us_(bytes_per_us) {}

  /// Books a block's traffic; returns when it is through.
  double serve(const Block& block, double start_us) {
    double bytes = block.written_bytes;
    for (const Strip& strip : block.reads) {
      if (moved_bytes_ - touched_at_[strip.id] > capacity_bytes_) bytes += strip.bytes;
      touched_at_[strip.id] = moved_bytes_;
    }
    moved_bytes_ += bytes;
    return free_us_ = std::max(free_us_, start_us) + bytes / bytes_per_us_;
  }

 private:
  std::vector<double> touched_at_;
  double capacity_bytes_;
  double bytes_per_us_;
  double moved_bytes_ = 0;
  double free_us_ = 0;
};

}  // namespace

SimulatedGpu::SimulatedGpu(std::string_view name) : device_(named_device(name)) {
  const Rates& rates = *std::ranges::find(kRates, device_.name, &Rates::device);
  flops_per_us_ = rates.tflops * 1e6;
  bytes_per_us_ = rates.terabytes_per_s * 1e6;
  device_.name = std::string(kSimulated) + device_.name;
}

SimulatedKernel SimulatedGpu::plain_kernel(Mapping mapping, const Config& config) const {
  const std::int64_t sums =
      config.at("block_m") *
      (config.at("block_n") + (mapping == Mapping::attention ? kHeadSize : 0));
  const double stage_bytes = iteration_of(mapping, config, kHeadSize).loaded_bytes;
  const std::int64_t warps = config.at("num_warps");
  const Resources resources{
      .registers = static_cast<int>(40 + sums / (warps * device_.warp_threads)),
      .shared_bytes = static_cast<int>(stage_bytes * static_cast<double>(config.at("num_stages")))};
  return {config, resources, warps, device_.sms, resident_blocks(device_, resources, warps)};
}

SimulatedKernel SimulatedGpu::kernel_like(const Program& program, const Config& config) const {
  const int warps = program.threads / device_.warp_threads;
  const int groups = device_.sms / kGroupSms;
  int sms = 0;
  for (int group = 0; group < groups; ++group) {
    // SMs come in pairs.
    const int size = (device_.sms / 2 + group) / groups * 2;
    sms += size - size % program.cluster_blocks;
  }
  Resources resources{.shared_bytes = program.shared_bytes};
  const int slots = resident_blocks(device_, resources, warps);
  resources.wave_blocks = sms * slots;
  return {config, resources, std::max(warps - kLoadingWarps, 1), sms, slots};
}

double SimulatedGpu::run_us(const Family& family, ShapeView shape, const SimulatedKernel& kernel,
                            Random& random) const {
  const Config& config = kernel.config;
  const Mapping mapping = descriptor_of(family).mapping;
  std::size_t strips = 0;
  double head_dim = 0;
  const std::vector<Block> blocks =
      CoreShape::of_shape(family, shape).visit([&](const auto& plain) {
        if constexpr (requires { plain.head_dim; }) head_dim = static_cast<double>(plain.head_dim);
        return blocks_of(plain, config, strips);
      });
  const Iteration iteration = iteration_of(mapping, config, head_dim);
  const auto warps = static_cast<double>(kernel.warps);
  // Tensor cores want large tiles per warp, and an SM can load only so fast.
  const double warp_tile = static_cast<double>(config.at("block_m") * config.at("block_n")) / warps;
  const double math_us = iteration.flops / (flops_per_us_ / device_.sms) * (1 + 300 / warp_tile);
  const auto stages = static_cast<double>(config.at("num_stages"));
  const std::int64_t split = config.value_or("split_k", 1);
  const double sums_bytes = 4.0 * static_cast<double>(config.at("block_m")) *
                            (head_dim > 0 ? head_dim : static_cast<double>(config.at("block_n")));
  const double exchange_us = split == 1 ? 0 : kMeetingUs + sums_bytes / kSmLoadBytesPerUs;
  const bool hides_stores = config.value_or("ping_pong", 0) != 0;

  MemoryBus bus(strips * split, static_cast<double>(device_.l2_bytes), bytes_per_us_);
  std::vector<double> sm_free_us(kernel.sms);
  double stored_us = 0;
  const auto run_block = [&](std::int64_t index, int sm, double start_us) {
    const Block block =
        split == 1 ? blocks[index] : part_of(blocks[index / split], index % split, split);
    const double busy_us =
        std::max(math_us * block.height, iteration.loaded_bytes / kSmLoadBytesPerUs);
    // Alone, a block also waits for loads that its stages cannot hide, and for its own few warps.
    const double alone_us =
        std::max(busy_us * (1 + 1 / warps), (kLoadLatencyUs + busy_us) / (stages - 1));
    const double iterations =
        static_cast<double>(block.iterations) * (1 + kBlockJitter * (2 * random.uniform() - 1));
    const double ready_us = start_us + kLoadLatencyUs;
    sm_free_us[sm] = std::max(sm_free_us[sm], ready_us) + iterations * busy_us;
    const double summed_us =
        std::max({sm_free_us[sm], ready_us + iterations * alone_us, bus.serve(block, ready_us)}) +
        exchange_us;
    const double end_us = summed_us + block.written_bytes / kSmLoadBytesPerUs;
    stored_us = std::max(stored_us, end_us);
    return hides_stores ? summed_us : end_us;
  };
  deal_blocks(std::ssize(blocks) * split, kernel.sms, kernel.slots, run_block);
  return kLaunchUs + stored_us;
}

double SimulatedGpu::footprint_bytes(const Family& family, ShapeView shape) {
  return kElementBytes * CoreShape::of_shape(family, shape).visit([](const auto& plain) {
    return elements_of(plain);
  });
}

}  // namespace wavetune::detail
