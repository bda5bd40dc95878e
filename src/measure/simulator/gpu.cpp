#include "measure/simulator/gpu.hpp"

#include <array>
#include <limits>

#include "measure/simulator/dispatch.hpp"

namespace wavetune::detail {
namespace {

using Kind = Family::Kind;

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
};

/// One iteration of a block's loop.
struct Iteration {
  double flops;
  double loaded_bytes;
};

Iteration iteration_of(Kind family, const Config& config, double head_dim) {
  const auto m = static_cast<double>(config.at("block_m"));
  const auto n = static_cast<double>(config.at("block_n"));
  // The softmax between attention's two products costs about a third as much again.
  if (family == Kind::attention) return {5.3 * m * n * head_dim, 2 * n * head_dim * kElementBytes};
  const auto k = static_cast<double>(config.at("block_k"));
  return {2 * m * n * k, (m + n) * k * kElementBytes};
}

/// A GEMM is one group.
std::vector<Block> product_blocks(ShapeView shape, const Config& config, std::size_t& strips) {
  const std::int64_t tile_m = config.at("block_m");
  const std::int64_t tile_n = config.at("block_n");
  const std::int64_t n = shape[shape.size() - 2];
  const std::int64_t k = shape.back();
  const std::int64_t iterations = ceil_div(k, config.at("block_k"));
  const double line_bytes = static_cast<double>(k) * kElementBytes;
  std::vector<Block> blocks;
  for (const std::int64_t m : shape.first(shape.size() - 2)) {
    const std::size_t first_row_strip = strips;
    const std::size_t first_column_strip = strips + ceil_div(m, tile_m);
    strips = first_column_strip + ceil_div(n, tile_n);
    for (std::int64_t band = 0; band < m; band += kBandTiles * tile_m) {
      for (std::int64_t j = 0; j * tile_n < n; ++j) {
        for (std::int64_t i = band / tile_m; i * tile_m < std::min(m, band + kBandTiles * tile_m);
             ++i) {
          const auto rows = static_cast<double>(std::min(tile_m, m - i * tile_m));
          const auto columns = static_cast<double>(std::min(tile_n, n - j * tile_n));
          blocks.push_back({iterations,
                            {{{first_row_strip + i, rows * line_bytes},
                              {first_column_strip + j, columns * line_bytes}}},
                            rows * columns * kElementBytes});
        }
      }
    }
  }
  return blocks;
}

std::vector<Block> attention_blocks(ShapeView shape, const Config& config, std::size_t& strips) {
  const std::int64_t tile_m = config.at("block_m");
  const std::int64_t tile_n = config.at("block_n");
  const std::int64_t queries = shape[3];
  const std::int64_t keys = shape[4];
  const double token_bytes = static_cast<double>(shape[5]) * kElementBytes;
  strips = shape[0] * shape[2];
  std::vector<Block> blocks;
  for (std::int64_t head = 0; head < shape[0] * shape[1]; ++head) {
    const Strip keys_and_values{static_cast<std::size_t>(head / (shape[1] / shape[2])),
                                2 * static_cast<double>(keys) * token_bytes};
    for (std::int64_t first = 0; first < queries; first += tile_m) {
      const std::int64_t end = std::min(first + tile_m, queries);
      const double own_bytes = static_cast<double>(end - first) * token_bytes;
      blocks.push_back({ceil_div(shape[6] != 0 ? keys - queries + end : keys, tile_n),
                        {{keys_and_values, {strips++, own_bytes}}},
                        own_bytes});
    }
  }
  return blocks;
}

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

Resources SimulatedGpu::resources(Kind family, const Config& config, int warp_threads) {
  const std::int64_t sums =
      config.at("block_m") * (config.at("block_n") + (family == Kind::attention ? kHeadSize : 0));
  const double stage_bytes = iteration_of(family, config, kHeadSize).loaded_bytes;
  return {
      .registers = static_cast<int>(40 + sums / (config.at("num_warps") * warp_threads)),
      .shared_bytes = static_cast<int>(stage_bytes * static_cast<double>(config.at("num_stages")))};
}

double SimulatedGpu::run_us(Kind family, ShapeView shape, const Config& config,
                            Random& random) const {
  std::size_t strips = 0;
  const std::vector<Block> blocks = family == Kind::attention
                                        ? attention_blocks(shape, config, strips)
                                        : product_blocks(shape, config, strips);
  const Iteration iteration =
      iteration_of(family, config, family == Kind::attention ? static_cast<double>(shape[5]) : 0);
  const auto warps = static_cast<double>(config.at("num_warps"));
  // Tensor cores want large tiles per warp, and an SM can load only so fast.
  const double warp_tile = static_cast<double>(config.at("block_m") * config.at("block_n")) / warps;
  const double math_us = iteration.flops / (flops_per_us_ / device_.sms) * (1 + 300 / warp_tile);
  const double busy_us = std::max(math_us, iteration.loaded_bytes / kSmLoadBytesPerUs);
  // Alone, a block also waits for loads that its stages cannot hide, and for its own few warps.
  const double alone_us =
      std::max(busy_us * (1 + 1 / warps),
               (kLoadLatencyUs + busy_us) / static_cast<double>(config.at("num_stages") - 1));

  MemoryBus bus(strips, static_cast<double>(device_.l2_bytes), bytes_per_us_);
  std::vector<double> sm_free_us(device_.sms);
  const int slots = resident_blocks(device_, resources(family, config, device_.warp_threads),
                                    config.at("num_warps"));
  const auto run_block = [&](std::int64_t index, int sm, double start_us) {
    const Block& block = blocks[index];
    const double iterations =
        static_cast<double>(block.iterations) * (1 + kBlockJitter * (2 * random.uniform() - 1));
    const double ready_us = start_us + kLoadLatencyUs;
    sm_free_us[sm] = std::max(sm_free_us[sm], ready_us) + iterations * busy_us;
    return std::max(
               {sm_free_us[sm], ready_us + iterations * alone_us, bus.serve(block, ready_us)}) +
           block.written_bytes / kSmLoadBytesPerUs;
  };
  return kLaunchUs + deal_blocks(std::ssize(blocks), device_.sms, slots, run_block);
}

double SimulatedGpu::footprint_bytes(Kind family, ShapeView shape) {
  const auto at = [&](std::size_t i) { return static_cast<double>(shape[i]); };
  if (family == Kind::attention)
    return at(0) * (at(1) * at(3) + at(2) * at(4)) * at(5) * 2 * kElementBytes;
  const double n = at(shape.size() - 2);
  const double k = at(shape.size() - 1);
  double elements = 0;
  for (std::size_t group = 0; group + 2 < shape.size(); ++group)
    elements += at(group) * (n + k) + n * k;
  return elements * kElementBytes;
}

}  // namespace wavetune::detail
