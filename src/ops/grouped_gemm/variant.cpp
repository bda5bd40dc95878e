#include "ops/grouped_gemm/variant.hpp"

#include <array>
#include <set>

#include "cuda/sources.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

constexpr int kFewestStages = 3;
constexpr int kMostStages = 16;

constexpr std::array<Parameter<GroupedVariant>, 7> kParameters{{
    {"block_m", &GroupedVariant::block_m, 16, 256, 16},
    {"block_n", &GroupedVariant::block_n, 64, 256, 64},
    {"block_k", &GroupedVariant::block_k, 64, 512, 64},
    {"num_stages", &GroupedVariant::num_stages, 2, kMostStages, 1},
    {"row_step", &GroupedVariant::row_step, 8, 256, 8},
    {"cluster_n", &GroupedVariant::cluster_n, 1, 2, 1},
    {"ping_pong", &GroupedVariant::ping_pong, 0, 1, 1},
}};

}  // namespace

GroupedVariant GroupedVariant::with(const Config& config) const {
  return read_parameters<GroupedVariant>(kParameters, config, *this);
}

Config GroupedVariant::config() const {
  return write_parameters<GroupedVariant>(kParameters, *this);
}

std::string GroupedVariant::obstacle(const Device& device) const {
  const grouped_kernel::Layout plan = layout(device);
  if (block_m % row_step != 0 || plan.heights() > grouped_kernel::kMostHeights) {
    return fmt::format("block_m must be 1 to {} times row_step", grouped_kernel::kMostHeights);
  }
  if (row_step % (8 * cluster_n) != 0) {
    return "each block's part of a multicast tile must be a multiple of 8 rows";
  }
  return product_obstacle(plan, device, sm90::most_accumulator_registers(plan.consumers()));
}

Program GroupedVariant::program(const Device& device, DataType type) const {
  static const Program kSource =
      embedded_program("grouped_gemm/grouped_gemm.cu", "wavetune_grouped_gemm");
  GroupedVariant typed = *this;
  typed.fp8 = type == DataType::fp8;
  Program program = configured(kSource, typed, device, type);
  program.defines["GATED"] = gated ? "1" : "0";
  program.cluster_blocks = cluster_n;
  program.overlaps_previous = fills_an_sm(program, device);
  return program;
}

std::vector<Config> grouped_space(const Target& target) {
  std::set<GroupedVariant> space;
  const auto add = [&](GroupedVariant tile, int resident = 1) {
    tile.fp8 = target.type == DataType::fp8;
    if (tile.fp8) tile.block_k *= 2;
    // Only the widest tiles quantise in their epilogue, and with many rows that saves a pass.
    if (tile.fp8 && tile.block_m > 64 && tile.block_n != grouped_kernel::kQuantizingRows) return;
    if (const auto variant = deepest(tile, target.device, resident, kFewestStages, kMostStages)) {
      space.insert(*variant);
    }
  };
  for (const int columns : {64, 128, 192, 256}) {
    // Weights stream from memory. Blocks that share an SM hide each other's stores.
    for (const int rows : {16, 32, 64}) {
      for (const int depth : {64, 128, 256}) {
        if (columns == 64 && depth == 64 && rows < 64) continue;
        const GroupedVariant tile{
            .block_m = rows, .block_n = columns, .block_k = depth, .row_step = 16};
        add(tile);
        add(tile, 2);
      }
    }
    for (const int rows : {96, 128, 160, 192, 224, 256}) {
      if (columns == 64 && rows > 128) continue;
      GroupedVariant tile{.block_m = rows, .block_n = columns, .row_step = rows <= 128 ? 16 : 32};
      add(tile);
      if (columns == 64) add(tile, 2);
      tile.cluster_n = 2;
      add(tile);
    }
  }
  if (target.type == DataType::fp8) {
    for (const int rows : {48, 80, 112}) {
      for (const int cluster : {1, 2}) {
        add({.block_m = rows, .block_n = 256, .row_step = 16, .cluster_n = cluster});
      }
    }
  }
  // With a short K the stores take much of a tile's time, and ping-pong hides them.
  for (const auto& [rows, columns] : {std::pair{192, 128}, {160, 128}, {128, 192}, {96, 256}}) {
    for (const int cluster : {1, 2}) {
      add({.block_m = rows,
           .block_n = columns,
           .row_step = rows < 128 ? 16 : 32,
           .cluster_n = cluster,
           .ping_pong = 1});
    }
  }
  return configs_of(space);
}

}  // namespace wavetune::detail
