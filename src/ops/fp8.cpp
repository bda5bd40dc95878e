#include "ops/fp8.hpp"

#include "cuda/sources.hpp"
#include "ops/operands.hpp"
#include "ops/reference.hpp"

namespace wavetune::detail {
namespace {

using enum Scales::Per;
using gather_kernel::Way;

constexpr std::int64_t kLine = 256;

sm90::ScaleGrid grid_of(const Scales& scales, std::int64_t columns) {
  if (scales.per == tensor) return {scales.data, 0, 0};
  if (scales.per == row) return {scales.data, stride_or(scales.row_stride, 1), 0};
  return {scales.data, stride_or(scales.row_stride, blocks_in(columns)),
          stride_or(scales.column_stride, 1)};
}

void validate_layout(std::string_view name, const Scales& scales) {
  if (scales.per != block && scales.per != row && scales.per != tensor) {
    reject("{} must be for each block, row or tensor", name);
  }
  for (const std::int64_t stride :
       {scales.row_stride, scales.column_stride, scales.expert_stride}) {
    if (stride < 0 || stride > kLongestSide) {
      reject("the strides of {} must be from 0 to 2^30, not {}", name, stride);
    }
  }
}

}  // namespace

void validate_result_type(std::string_view title, DataType type) {
  if (type == DataType::bf16 || type == DataType::fp16) return;
  reject("{} takes bf16 or fp16, not {}{}", title, type_name(type),
         type == DataType::fp8 ? "; it is the weights' scales that make a product FP8" : "");
}

void validate_fp8_side(std::string_view name, std::int64_t value) {
  if (value % (2 * kSideMultiple) != 0) {
    reject("in FP8, {} must be a multiple of 16 (TMA moves rows of 16 bytes), not {}", name, value);
  }
}

void validate_activation_scales(std::string_view name, const Scales& scales) {
  validate_array(name, scales.data, 4);
  validate_layout(name, scales);
}

void validate_weight_scales(std::string_view name, const Scales& scales) {
  validate_activation_scales(name, scales);
  if (scales.per == row && scales.row_stride > 1) {
    reject("{} must be packed if there is one for each row", name);
  }
}

void validate_quantization(std::string_view name, const Quantization& quantization) {
  const Scales& scales = quantization.scales;
  validate_layout(name, scales);
  validate_address(name, scales.data, 4);
  const bool given = quantization.done || scales.per == tensor;
  if (given && scales.data == nullptr) {
    reject("{} needs scales if it is done, or has one scale for the tensor", name);
  }
  if (!given && scales.data != nullptr) {
    reject("{} finds the scales of blocks and rows itself, unless it is done", name);
  }
}

sm90::Scales scales_for_kernel(const Matrix& rows, const Quantization& how, const Scales& weights,
                               std::int64_t weight_rows, DataType result_type) {
  if (weights.data == nullptr) return {};
  const std::int64_t k = rows.columns;
  const std::int64_t of_one_expert = weights.per == block ? blocks_in(weight_rows) * blocks_in(k)
                                     : weights.per == row ? weight_rows
                                                          : 1;
  return {.activations = how.scales.data != nullptr ? grid_of(how.scales, k) : sm90::ScaleGrid{},
          .weights = grid_of(weights, k),
          .expert_stride = stride_or(weights.expert_stride, of_one_expert),
          .channels = weights.per == row ? 1 : 0,
          .half = result_type == DataType::fp16 ? 1 : 0,
          .wide = how.done ? nullptr : rows.data,
          .wide_stride = rows.row_stride,
          .powers_of_two = how.powers_of_two ? 1 : 0};
}

std::int64_t QuantizedRows::bytes(std::int64_t rows, std::int64_t columns) {
  return round_up(rows * columns, kLine) + round_up(rows * blocks_in(columns) * 4, kLine);
}

QuantizedRows::QuantizedRows(void* room, std::int64_t rows, std::int64_t columns,
                             const Quantization& how)
    : data(room), scales(how.scales) {
  if (scales.per == tensor) return;
  const std::byte* const behind = static_cast<std::byte*>(room) + round_up(rows * columns, kLine);
  scales = {reinterpret_cast<const float*>(behind), scales.per, 1, rows};
}

void add_scale_buffers(std::vector<Buffer>& buffers, std::int64_t rows, std::int64_t weight_blocks,
                       std::int64_t k) {
  validate_fp8_side("k", k);
  for (const std::int64_t down : {rows, weight_blocks}) {
    buffers.push_back({Buffer::Role::input, DataType::fp32, volume({down, blocks_in(k)})});
  }
}

std::pair<Scales, Scales> scales_in(const Launch& launch, std::int64_t rows) {
  return {{static_cast<const float*>(launch.buffers[4]), block, 1, rows},
          {static_cast<const float*>(launch.buffers[5])}};
}

Program gather_program(DataType type) {
  Program program = embedded_program("gather/gather.cu", "wavetune_gather");
  program.defines["ELEMENT"] = type_name(type);
  program.threads = gather_kernel::kThreads;
  program.overlaps_previous = true;
  return program;
}

void launch_gather(const CompiledKernel& kernel, const QuantizeArguments& x,
                   const Quantization* how, Stream stream, const grouped_kernel::Routing& routing) {
  constexpr std::int64_t kMostStretches = 1024;
  const Way way = how == nullptr             ? Way::copy
                  : how->done                ? Way::quantized
                  : how->scales.per == block ? Way::by_block
                  : how->scales.per == row   ? Way::by_row
                                             : Way::by_given;
  gather_kernel::Job job{
      .from = x.x,
      .to = x.q,
      .from_row_bytes = stride_or(x.ldx, x.columns) * (way == Way::quantized ? 1 : 2),
      .to_row_bytes = stride_or(x.ldq, x.columns) * (way == Way::copy ? 2 : 1),
      .columns = static_cast<int>(x.columns),
      .way = way,
      .routing = routing};
  if (how != nullptr) {
    job.powers_of_two = how->powers_of_two ? 1 : 0;
    job.given = grid_of(how->scales, x.columns);
    if (x.scales.per != tensor) job.scales = grid_of(x.scales, x.columns);
  }
  const std::int64_t stretches = ceil_div(x.columns / 8, gather_kernel::kThreads);
  kernel.launch(
      {static_cast<unsigned>(x.rows),
       static_cast<unsigned>(way == Way::by_row ? 1 : std::min(stretches, kMostStretches))},
      stream, job);
}

}  // namespace wavetune::detail
