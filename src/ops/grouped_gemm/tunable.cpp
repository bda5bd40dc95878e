#include "ops/grouped_gemm/tunable.hpp"

#include <algorithm>
#include <numeric>

#include "ops/grouped_gemm/launch.hpp"
#include "ops/kernel_set.hpp"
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
  many.insert(many.end(), {840, 72});
  return {{0, 1, 0, 136, 2120}, many, {3, 2400, 328, 136}};
}

void reference(const Shape& shape, HostBuffers& buffers) {
  const GroupedGemmArguments x = size_of(shape);
  std::int64_t row = 0;
  for (std::int64_t expert = 0; expert < x.experts; row += shape[expert++]) {
    multiply_on_host(buffers[0].data() + row * x.k, buffers[1].data() + expert * x.n * x.k,
                     buffers[2].data() + row * x.n, shape[expert], x.n, x.k);
  }
}

}  // namespace

Family grouped_family() {
  Family family = Family::grouped_gemm();
  family.dimensions[0].max = 512;
  family.dimensions[1].max = 131072;
  return family;
}

CudaKernel tunable_grouped_gemm(const Device& device, DataType type) {
  require_hopper(device);
  CudaKernel kernel;
  kernel.name = "wavetune_grouped_gemm";
  kernel.family = grouped_family();
  for (const GroupedVariant& variant : grouped_space(device)) {
    kernel.configs.push_back(variant.config());
  }
  kernel.program = [=](const Config& config) {
    return GroupedVariant().with(config).program(device, type);
  };
  kernel.buffers = [=](const Shape& shape) {
    const GroupedGemmArguments x = size_of(shape);
    validate_grouped_size(x);
    Shape ends(x.experts);
    std::partial_sum(shape.begin(), shape.end() - 2, ends.begin());
    // Several times what L2 holds evicts itself, wherever it lies.
    const std::int64_t active = x.experts - std::count(shape.begin(), shape.end() - 2, 0);
    const bool sparse = active < x.experts && volume({active, x.n, x.k, 2}) < 4 * device.l2_bytes;
    return std::vector<Buffer>{
        {Buffer::Role::input, type, volume({x.rows, x.k})},
        {sparse ? Buffer::Role::sparse_weights : Buffer::Role::weights, type,
         volume({x.experts, x.n, x.k})},
        {Buffer::Role::output, type, volume({x.rows, x.n})},
        {Buffer::Role::input, DataType::int32, x.experts,
         [ends](std::int64_t expert) { return static_cast<double>(ends[expert]); }}};
  };
  kernel.launch = [](const Launch& launch) {
    GroupedGemmArguments x = size_of(launch.shape);
    x.a = launch.buffers[0];
    x.b = launch.buffers[1];
    x.c = launch.buffers[2];
    x.ends = static_cast<const std::int32_t*>(launch.buffers[3]);
    launch_grouped_gemm(launch.kernel, GroupedVariant().with(launch.config), x, launch.stream);
  };
  kernel.reference = reference;
  kernel.check_shapes = check_shapes();
  return kernel;
}

}  // namespace wavetune::detail
