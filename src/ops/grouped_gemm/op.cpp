// The description of the grouped GEMM.

#include <algorithm>
#include <numeric>

#include "ops/gemm/launch.hpp"
#include "ops/grouped_gemm/dense.hpp"
#include "ops/grouped_gemm/launch.hpp"
#include "ops/grouped_gemm/moe.hpp"
#include "ops/parameters.hpp"
#include "ops/reference.hpp"

namespace wavetune::detail {
namespace {

GroupedGemmArguments size_of(const Shape& shape) {
  return {.experts = std::ssize(shape) - 2,
          .rows = std::reduce(shape.begin(), shape.end() - 2),
          .n = shape[shape.size() - 2],
          .k = shape.back()};
}

/// One row, with a K that wraps the deepest ring; experts of every height, some empty, with enough
/// tiles that a block takes several; and one expert of many tiles.
std::vector<Shape> check_shapes() {
  Shape many;
  for (std::int64_t expert = 0; expert < 70; ++expert) {
    many.push_back(expert % 3 == 0 ? 0 : expert * 37 % 290);
  }
  many.insert(many.end(), {840, 80});
  return {{0, 1, 0, 136, 2128}, many, {3, 2400, 328, 144}};
}

void reference(const Shape& shape, HostBuffers& buffers) {
  const GroupedGemmArguments x = size_of(shape);
  const bool fp8 = buffers.size() > 4;
  if (fp8) scale_on_host(buffers[0].data(), buffers[4].data(), x.rows, x.k, 1, 1, x.rows);
  std::int64_t row = 0;
  for (std::int64_t expert = 0; expert < x.experts; row += shape[expert++]) {
    if (fp8) {
      scale_on_host(buffers[1].data() + expert * x.n * x.k,
                    buffers[5].data() + expert * blocks_in(x.n) * blocks_in(x.k), x.n, x.k,
                    sm90::kScaleBlock, blocks_in(x.k), 1);
    }
    multiply_on_host(buffers[0].data() + row * x.k, buffers[1].data() + expert * x.n * x.k,
                     buffers[2].data() + row * x.n, shape[expert], x.n, x.k);
  }
}

Family family(const Config& /*traits*/) {
  Family family = Family::grouped_gemm();
  // One expert is a dense MLP.
  family.dimensions[0] = {"experts", 1, 512, 1};
  family.dimensions[1].max = 131072;
  return family;
}

/// vLLM's rule for its fused MoE kernel: tiles and stages by the number of tokens.
DefaultRule default_rule(const Target& target) {
  static constexpr std::array<std::int64_t, 4> kMostTokens{32, 64, 96, 512};
  std::array<GroupedVariant, 5> variants{
      {{.block_m = 16, .block_n = 64, .block_k = 128, .num_stages = 4, .row_step = 16},
       {.block_m = 32, .block_n = 64, .block_k = 128, .num_stages = 3, .row_step = 32},
       {.block_m = 32, .block_n = 128, .block_k = 64, .num_stages = 3, .row_step = 32},
       {.block_m = 64, .block_n = 128, .block_k = 64, .num_stages = 3, .row_step = 64},
       {.block_m = 128, .block_n = 128, .block_k = 64, .num_stages = 3, .row_step = 128}}};
  if (target.type == DataType::fp8) {
    for (GroupedVariant& variant : variants) variant.block_k = sm90::kScaleBlock;
  }
  return {configs_of(variants), [](PointView point) {
            return std::ranges::lower_bound(kMostTokens, point[1] / usual_top_k(point[0])) -
                   kMostTokens.begin();
          }};
}

/// Its buffers are a, b, c and ends, and in FP8 the block scales of a and b.
CudaKernel harness(const Target& target) {
  const DataType operands = target.type;
  const bool fp8 = operands == DataType::fp8;
  const DataType type = result_type(operands);
  CudaKernel kernel;
  kernel.buffers = [=](const Shape& shape) {
    const GroupedGemmArguments x = size_of(shape);
    validate_grouped_size(x);
    Shape ends(x.experts);
    std::partial_sum(shape.begin(), shape.end() - 2, ends.begin());
    // Several times what L2 holds evicts itself, wherever it lies.
    const std::int64_t active = x.experts - std::count(shape.begin(), shape.end() - 2, 0);
    const bool sparse = active < x.experts && volume({active, x.n, x.k, element_bytes(operands)}) <
                                                  4 * target.device.l2_bytes;
    std::vector<Buffer> buffers{
        {Buffer::Role::input, operands, volume({x.rows, x.k})},
        {sparse ? Buffer::Role::sparse_weights : Buffer::Role::weights, operands,
         volume({x.experts, x.n, x.k})},
        {Buffer::Role::output, type, volume({x.rows, x.n})},
        {Buffer::Role::input, DataType::int32, x.experts,
         [ends](std::int64_t expert) { return static_cast<double>(ends[expert]); }}};
    if (fp8) add_scale_buffers(buffers, x.rows, x.experts * blocks_in(x.n), x.k);
    return buffers;
  };
  kernel.launch = [=](const Launch& launch) {
    GroupedGemmArguments x = size_of(launch.shape);
    x.type = type;
    x.a = launch.buffers[0];
    x.b = launch.buffers[1];
    x.c = launch.buffers[2];
    x.ends = static_cast<const std::int32_t*>(launch.buffers[3]);
    if (fp8) std::tie(x.a_scales, x.b_scales) = scales_in(launch, x.rows);
    launch_grouped_gemm(launch.kernel, GroupedVariant().with(launch.config), x, launch.stream);
  };
  if (fp8) kernel.tolerance = kFp8Tolerance;
  kernel.chained = true;
  kernel.reference = reference;
  kernel.check_shapes = check_shapes();
  return kernel;
}

std::int64_t workspace_bytes(Runner& /*runner*/, const MoeCall& x, Stream /*stream*/) {
  return moe_workspace_bytes(x);
}

std::vector<OpCall> calls() {
  const std::vector<Field<MoeCall>> layer{WAVETUNE_FIELD(x),
                                          WAVETUNE_FIELD(w_gate_up),
                                          WAVETUNE_FIELD(w_down),
                                          WAVETUNE_FIELD(topk_ids),
                                          WAVETUNE_FIELD(topk_weights),
                                          WAVETUNE_FIELD(out),
                                          WAVETUNE_FIELD(tokens),
                                          WAVETUNE_FIELD(top_k),
                                          WAVETUNE_FIELD(experts),
                                          WAVETUNE_FIELD(hidden),
                                          WAVETUNE_FIELD(width),
                                          WAVETUNE_FIELD(type),
                                          WAVETUNE_FIELD(weights_type),
                                          WAVETUNE_FIELD(id_bytes),
                                          WAVETUNE_FIELD(ldx),
                                          WAVETUNE_FIELD(ldo),
                                          WAVETUNE_FIELD(workspace),
                                          WAVETUNE_FIELD(workspace_bytes),
                                          WAVETUNE_FIELD(gate.activation),
                                          WAVETUNE_FIELD(gate.alpha),
                                          WAVETUNE_FIELD(gate.limit),
                                          WAVETUNE_FIELD(gate.up_shift),
                                          WAVETUNE_FIELD(b_gate_up),
                                          WAVETUNE_FIELD(b_down),
                                          WAVETUNE_FIELD(interleaved),
                                          WAVETUNE_SCALES_FIELDS(gate_up_scales),
                                          WAVETUNE_SCALES_FIELDS(down_scales),
                                          WAVETUNE_QUANTIZATION_FIELDS(x_quantization),
                                          WAVETUNE_QUANTIZATION_FIELDS(gated_quantization),
                                          WAVETUNE_FIELD(config),
                                          WAVETUNE_FIELD(down_config)};
  return {make_call<GroupedGemmArguments>(
              "grouped_gemm", run_grouped_gemm,
              {WAVETUNE_FIELD(a), WAVETUNE_FIELD(b), WAVETUNE_FIELD(c), WAVETUNE_FIELD(ends),
               WAVETUNE_FIELD(experts), WAVETUNE_FIELD(rows), WAVETUNE_FIELD(n), WAVETUNE_FIELD(k),
               WAVETUNE_FIELD(type), WAVETUNE_FIELD(swiglu), WAVETUNE_FIELD(lda),
               WAVETUNE_FIELD(ldb), WAVETUNE_FIELD(ldc), WAVETUNE_FIELD(b_expert_stride),
               WAVETUNE_SCALES_FIELDS(a_scales), WAVETUNE_SCALES_FIELDS(b_scales)}),
          make_call("swiglu_gemm", run_swiglu_gemm, gemm_fields()),
          make_call("moe", run_moe, layer),
          make_call("moe_workspace_bytes", workspace_bytes, layer)};
}

}  // namespace

const Op& grouped_gemm_op =
    register_op({.name = "grouped_gemm",
                 .title = GroupedVariant::kTitle,
                 .types = {DataType::bf16, DataType::fp16, DataType::fp8},
                 .traits = {{.name = "gated", .values = {0, 1}, .own_table = false}},
                 .family = family,
                 .variant = [](const Config& config, const Config& traits) -> Variant {
                   return GroupedVariant{.gated = traits.at("gated") != 0}.with(config);
                 },
                 .space = grouped_space,
                 .default_rule = default_rule,
                 .harness = harness,
                 .helpers = moe_programs,
                 .calls = calls()});

}  // namespace wavetune::detail
