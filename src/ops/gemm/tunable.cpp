#include "ops/gemm/tunable.hpp"

#include <Eigen/Core>

#include "ops/gemm/launch.hpp"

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
  using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Eigen::Map<const RowMajor> a(buffers[0].data(), shape[0], shape[2]);
  const Eigen::Map<const RowMajor> b(buffers[1].data(), shape[1], shape[2]);
  Eigen::Map<RowMajor> c(buffers[2].data(), shape[0], shape[1]);
  c.noalias() = a * b.transpose();
  c.rowwise() += Eigen::Map<const Eigen::RowVectorXd>(buffers[3].data(), shape[1]);
}

/// Saturates, so that an absurd shape is found too large rather than wrapping round.
std::int64_t area(std::int64_t rows, std::int64_t columns) {
  std::int64_t elements = 0;
  return __builtin_mul_overflow(rows, columns, &elements) ? INT64_MAX : elements;
}

}  // namespace

CudaKernel tunable_gemm(const Device& device, DataType type,
                        std::span<const GemmVariant> variants) {
  require_hopper(device);
  validate_gemm_type(type);
  CudaKernel kernel;
  kernel.name = kGemmKernelName;
  kernel.family = Family::gemm();
  for (const GemmVariant& variant : variants) kernel.configs.push_back(variant.config());
  kernel.program = [=](const Config& config) {
    return GemmVariant::from(config).program(device, type);
  };
  kernel.buffers = [=](const Shape& shape) {
    validate_gemm_size(shape[0], shape[1], shape[2]);
    return std::vector<Buffer>{{Buffer::Role::input, type, area(shape[0], shape[2])},
                               {Buffer::Role::weights, type, area(shape[1], shape[2])},
                               {Buffer::Role::output, type, area(shape[0], shape[1])},
                               {Buffer::Role::input, type, shape[1]}};
  };
  kernel.launch = [=](const Launch& launch) {
    launch_gemm(launch.kernel, GemmVariant::from(launch.config),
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
  kernel.reference = reference;
  kernel.check_shapes = check_shapes();
  return kernel;
}

}  // namespace wavetune::detail
