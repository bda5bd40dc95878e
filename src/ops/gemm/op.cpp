// The description of the GEMM.

#include <algorithm>

#include "ops/fp8.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/reference.hpp"

namespace wavetune::detail {
namespace {

/// One row; ragged on all sides with a K long enough to wrap the deepest pipeline; and enough tiles
/// that a persistent block takes several, with a K shorter than a split.
const std::vector<Shape>& check_shapes() {
  static const std::vector<Shape> kShapes{{1, 1048, 528}, {141, 328, 8400}, {2699, 3096, 80}};
  return kShapes;
}

/// Only the check shapes have a bias, as most linear layers have none.
bool has_bias(const Shape& shape) {
  return std::ranges::find(check_shapes(), shape) != check_shapes().end();
}

void reference(const Shape& shape, HostBuffers& buffers) {
  const auto [m, n, k] = std::array{shape[0], shape[1], shape[2]};
  if (buffers.size() > 4) {
    scale_on_host(buffers[0].data(), buffers[4].data(), m, k, 1, 1, m);
    scale_on_host(buffers[1].data(), buffers[5].data(), n, k, sm90::kScaleBlock, blocks_in(k), 1);
  }
  std::vector<double>& c = buffers[2];
  multiply_on_host(buffers[0].data(), buffers[1].data(), c.data(), m, n, k);
  for (std::size_t i = 0; i < c.size(); ++i) c[i] += buffers[3][i % n];
}

/// Its buffers are a, b, c and bias, and in FP8 the block scales of a and b. It is checked with the
/// bias and timed without.
CudaKernel harness(const Target& target) {
  const DataType operands = target.type;
  const bool fp8 = operands == DataType::fp8;
  const DataType type = result_type(operands);
  CudaKernel kernel;
  kernel.buffers = [=](const Shape& shape) {
    const auto [m, n, k] = std::array{shape[0], shape[1], shape[2]};
    validate_gemm_size(m, n, k);
    std::vector<Buffer> buffers{{Buffer::Role::input, operands, volume({m, k})},
                                {Buffer::Role::weights, operands, volume({n, k})},
                                {Buffer::Role::output, type, volume({m, n})},
                                {Buffer::Role::input, type, n}};
    if (fp8) add_scale_buffers(buffers, m, blocks_in(n), k);
    return buffers;
  };
  kernel.launch = [=](const Launch& launch) {
    GemmArguments x{.a = launch.buffers[0],
                    .b = launch.buffers[1],
                    .c = launch.buffers[2],
                    .m = launch.shape[0],
                    .n = launch.shape[1],
                    .k = launch.shape[2],
                    .type = type,
                    .bias = has_bias(launch.shape) ? launch.buffers[3] : nullptr};
    x.a_quantization.done = fp8;
    if (fp8) std::tie(x.a_quantization.scales, x.b_scales) = scales_in(launch, x.m);
    launch_gemm(launch.kernel, GemmVariant().with(launch.config), x, launch.stream);
  };
  if (fp8) kernel.tolerance = kFp8Tolerance;
  kernel.chained = true;
  kernel.reference = reference;
  kernel.check_shapes = check_shapes();
  return kernel;
}

std::vector<Program> helpers(DataType type) {
  return type == DataType::fp8 ? std::vector<Program>() : std::vector{gather_program(type)};
}

std::int64_t workspace_bytes(Runner& /*runner*/, const GemmCall& x, Stream /*stream*/) {
  return gemm_workspace_bytes(x.m, x.k);
}

}  // namespace

std::vector<Field<GemmCall>> gemm_fields() {
  return {WAVETUNE_FIELD(a),
          WAVETUNE_FIELD(b),
          WAVETUNE_FIELD(c),
          WAVETUNE_FIELD(m),
          WAVETUNE_FIELD(n),
          WAVETUNE_FIELD(k),
          WAVETUNE_FIELD(type),
          WAVETUNE_FIELD(bias),
          WAVETUNE_FIELD(lda),
          WAVETUNE_FIELD(ldb),
          WAVETUNE_FIELD(ldc),
          WAVETUNE_SCALES_FIELDS(b_scales),
          WAVETUNE_QUANTIZATION_FIELDS(a_quantization),
          WAVETUNE_FIELD(workspace),
          WAVETUNE_FIELD(workspace_bytes),
          WAVETUNE_FIELD(config)};
}

const Op& gemm_op =
    register_op({.name = "gemm",
                 .title = GemmVariant::kTitle,
                 .types = {DataType::bf16, DataType::fp16, DataType::fp8},
                 .family = [](const Config&) { return Family::gemm(); },
                 .variant = [](const Config& config, const Config&) -> Variant {
                   return GemmVariant().with(config);
                 },
                 .space = gemm_space,
                 .default_rule = gemm_rule,
                 .harness = harness,
                 .helpers = helpers,
                 .calls = {make_call("gemm", run_gemm, gemm_fields()),
                           make_call("gemm_workspace_bytes", workspace_bytes, gemm_fields())}});

}  // namespace wavetune::detail
