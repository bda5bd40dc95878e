// The description of the GEMM.

#include <algorithm>

#include "ops/gemm/launch.hpp"
#include "ops/reference.hpp"

namespace wavetune::detail {
namespace {

/// One row; ragged on all sides with a K long enough to wrap the deepest pipeline; and enough tiles
/// that a persistent block takes several, with a K shorter than a split.
const std::vector<Shape>& check_shapes() {
  static const std::vector<Shape> kShapes{{1, 1048, 520}, {141, 328, 8392}, {2699, 3096, 72}};
  return kShapes;
}

/// Only the check shapes have a bias, as most linear layers have none.
bool has_bias(const Shape& shape) {
  return std::ranges::find(check_shapes(), shape) != check_shapes().end();
}

void reference(const Shape& shape, HostBuffers& buffers) {
  std::vector<double>& c = buffers[2];
  multiply_on_host(buffers[0].data(), buffers[1].data(), c.data(), shape[0], shape[1], shape[2]);
  for (std::size_t i = 0; i < c.size(); ++i) c[i] += buffers[3][i % shape[1]];
}

/// Its buffers are a, b, c and bias. It is checked with the bias and timed without.
CudaKernel harness(const Target& target) {
  const DataType type = target.type;
  CudaKernel kernel;
  kernel.buffers = [=](const Shape& shape) {
    validate_gemm_size(shape[0], shape[1], shape[2]);
    return std::vector<Buffer>{{Buffer::Role::input, type, volume({shape[0], shape[2]})},
                               {Buffer::Role::weights, type, volume({shape[1], shape[2]})},
                               {Buffer::Role::output, type, volume({shape[0], shape[1]})},
                               {Buffer::Role::input, type, shape[1]}};
  };
  kernel.launch = [=](const Launch& launch) {
    launch_gemm(launch.kernel, GemmVariant().with(launch.config),
                {.a = launch.buffers[0],
                 .b = launch.buffers[1],
                 .c = launch.buffers[2],
                 .m = launch.shape[0],
                 .n = launch.shape[1],
                 .k = launch.shape[2],
                 .type = type,
                 .bias = has_bias(launch.shape) ? launch.buffers[3] : nullptr},
                launch.stream);
  };
  kernel.chained = true;
  kernel.reference = reference;
  kernel.check_shapes = check_shapes();
  return kernel;
}

}  // namespace

std::vector<Field<GemmArguments>> gemm_fields() {
  return {WAVETUNE_FIELD(a),   WAVETUNE_FIELD(b),   WAVETUNE_FIELD(c),    WAVETUNE_FIELD(m),
          WAVETUNE_FIELD(n),   WAVETUNE_FIELD(k),   WAVETUNE_FIELD(type), WAVETUNE_FIELD(bias),
          WAVETUNE_FIELD(lda), WAVETUNE_FIELD(ldb), WAVETUNE_FIELD(ldc)};
}

const Op& gemm_op = register_op({.name = "gemm",
                                 .title = GemmVariant::kTitle,
                                 .family = [](const Config&) { return Family::gemm(); },
                                 .variant = [](const Config& config, const Config&) -> Variant {
                                   return GemmVariant().with(config);
                                 },
                                 .space = gemm_space,
                                 .default_rule = gemm_rule,
                                 .harness = harness,
                                 .calls = {make_call("gemm", run_gemm, gemm_fields())}});

}  // namespace wavetune::detail
