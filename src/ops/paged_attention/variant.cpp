#include "ops/paged_attention/variant.hpp"

#include <array>

#include "cuda/sources.hpp"
#include "ops/parameters.hpp"

namespace wavetune::detail {
namespace {

using paged_kernel::Layout;

constexpr std::array<Parameter<PagedVariant>, 3> kParameters{{
    {"block_m", &PagedVariant::block_m, 64, 192, 64},
    {"block_n", &PagedVariant::block_n, 32, 256, 16},
    {"num_stages", &PagedVariant::num_stages, 2, 8, 1},
}};

Program overlapping(std::string_view file, std::string entry, int threads = 0) {
  Program program = embedded_program(file, std::move(entry));
  program.threads = threads;
  program.overlaps_previous = true;
  return program;
}

}  // namespace

PagedVariant PagedVariant::with(const Config& config) const {
  return read_parameters<PagedVariant>(kParameters, config, *this);
}

Config PagedVariant::config() const { return write_parameters<PagedVariant>(kParameters, *this); }

Layout PagedVariant::layout(const Device& device) const {
  const Layout twofold{block_m, block_n, num_stages, head_dim, 2, fp8};
  if (twofold.shared_bytes() <= device.shared_bytes_per_block) return twofold;
  return {block_m, block_n, num_stages, head_dim, 1, fp8};
}

std::string PagedVariant::obstacle(const Device& device) const {
  const Layout plan = layout(device);
  // A warpgroup more widens the pages, and one product's sums must fit a thread's first registers.
  if (const int most_rows = head_dim == 256 ? 64 : 128; fp8 && block_m > most_rows) {
    return fmt::format("with an FP8 cache, block_m is at most {}", most_rows);
  }
  if (plan.matrix_registers() > (plan.consumers() == 3 ? 128 : fp8 ? 176 : 196)) {
    return "the tile's sums and scores do not fit in registers";
  }
  return shared_memory_obstacle(device, plan.shared_bytes());
}

Program PagedVariant::program(const Device& device, DataType type) const {
  static const Program kSource =
      overlapping("paged_attention/paged_attention.cu", "wavetune_paged_attention");
  PagedVariant typed = *this;
  typed.fp8 = type == DataType::fp8;
  Program program = configured(kSource, typed, device, type);
  program.defines["HEAD_DIM"] = std::to_string(head_dim);
  program.defines["QUERY_STAGES"] = std::to_string(typed.layout(device).query_stages);
  program.defines["SPLIT_K"] = "1";  // The dense kernel's softmax asks for it.
  // The schedule counts on an SM for each block.
  program.shared_bytes = std::max(program.shared_bytes, device.shared_bytes_per_sm / 2);
  return program;
}

std::vector<PagedVariant> paged_space(const Device& device, int head_dim, bool fp8) {
  std::vector<PagedVariant> space;
  const auto add = [&](int rows, std::initializer_list<int> steps, int most_stages) {
    for (const int keys : steps) {
      const PagedVariant tile{.block_m = rows, .block_n = keys, .head_dim = head_dim, .fp8 = fp8};
      if (const auto variant = deepest(tile, device, 1, 2, most_stages)) space.push_back(*variant);
    }
  };
  if (fp8 && head_dim == 256) {
    add(64, {32, 48, 64}, 8);
  } else if (fp8) {
    add(64, {64, 128}, 8);
    add(128, {64, 96, 128}, 8);
  } else if (head_dim == 64) {
    add(64, {64, 128}, 4);
    add(128, {128}, 4);
    add(192, {64, 112, 128}, 4);
  } else if (head_dim == 256) {
    add(64, {32, 64}, 4);
    add(128, {64, 80}, 2);
  } else {
    add(64, {64}, 3);
    add(128, {64}, 4);
    add(128, {128, 144}, 2);
    if (head_dim == 96) add(192, {96}, 2);
    if (head_dim == 128) add(192, {64, 80}, 3);
  }
  return space;
}

Program paged_schedule_program() {
  return overlapping("paged_attention/schedule.cu", "wavetune_paged_schedule",
                     paged_kernel::kScheduleThreads);
}

Program paged_merge_program(DataType type) {
  Program program =
      overlapping("paged_attention/merge.cu", "wavetune_paged_merge", paged_kernel::kMergeThreads);
  program.defines["ELEMENT"] = type_name(type);
  return program;
}

}  // namespace wavetune::detail
