// Tunes a kernel of your own: RMSNorm, y = x / sqrt(mean(x^2) + eps) * weight, row by row.
//
//   rms_norm [BUDGET_SECONDS [TABLE]]
#include <cmath>
#include <cstdio>
#include <string>

#include <wavetune/tune.hpp>

namespace {

// A block takes ROWS rows, with WARPS warps on each. UNROLL loads are in flight in each thread.
constexpr const char* kSource = R"(
constexpr int kRowThreads = 32 * WARPS;
constexpr int kUnroll = UNROLL;

extern "C" __global__ void __launch_bounds__(ROWS * kRowThreads)
    rms_norm(const float4* x, const float4* weight, float4* y, long long rows, int width) {
  __shared__ float warp_sums[ROWS][WARPS];
  const int slot = threadIdx.x / kRowThreads;
  const int thread = threadIdx.x % kRowThreads;
  const long long row = 1LL * blockIdx.x * ROWS + slot;
  const int quads = row < rows ? width / 4 : 0;
  x += row * quads;
  y += row * quads;

  float sum = 0;
#pragma unroll kUnroll
  for (int i = thread; i < quads; i += kRowThreads) {
    const float4 v = x[i];
    sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  if (thread % 32 == 0) warp_sums[slot][thread / 32] = sum;
  __syncthreads();  // Every warp's sum is written before any is read.
  sum = 0;
  for (const float part : warp_sums[slot]) sum += part;

  const float scale = rsqrtf(sum / width + 1e-6F);
#pragma unroll kUnroll
  for (int i = thread; i < quads; i += kRowThreads) {
    const float4 v = x[i], w = weight[i];
    y[i] = {v.x * scale * w.x, v.y * scale * w.y, v.z * scale * w.z, v.w * scale * w.w};
  }
}
)";

wavetune::Program program(const wavetune::Config& config) {
  return {.source = kSource,
          .entry = "rms_norm",
          .defines = wavetune::defines_for(config),
          .threads = static_cast<int>(32 * config.at("warps") * config.at("rows"))};
}

std::vector<wavetune::Buffer> buffers(const wavetune::Shape& shape) {
  using Role = wavetune::Buffer::Role;
  return {{Role::input, wavetune::DataType::fp32, shape[0] * shape[1]},
          {Role::weights, wavetune::DataType::fp32, shape[1]},
          {Role::output, wavetune::DataType::fp32, shape[0] * shape[1]}};
}

void launch(const wavetune::Launch& call) {
  const std::int64_t rows = call.config.at("rows");
  call.kernel.launch({static_cast<unsigned>((call.shape[0] + rows - 1) / rows)}, call.stream,
                     call.buffers[0], call.buffers[1], call.buffers[2], call.shape[0],
                     static_cast<int>(call.shape[1]));
}

void reference(const wavetune::Shape& shape, wavetune::HostBuffers& data) {
  const std::int64_t width = shape[1];
  for (std::int64_t first = 0; first < shape[0] * width; first += width) {
    double sum = 0;
    for (std::int64_t i = 0; i < width; ++i) sum += data[0][first + i] * data[0][first + i];
    const double scale = 1 / std::sqrt(sum / static_cast<double>(width) + 1e-6);
    for (std::int64_t i = 0; i < width; ++i)
      data[2][first + i] = data[0][first + i] * scale * data[1][i];
  }
}

wavetune::CudaKernel rms_norm() {
  wavetune::CudaKernel kernel{
      .name = "rms_norm",
      .family = wavetune::Family::custom({{"tokens", 1, 16384}, {"width", 128, 16384, 128}},
                                         /*blocks=*/"cdiv(tokens, rows)",
                                         /*loops=*/"cdiv(width, 128 * warps)",
                                         /*bytes=*/"8 * tokens * width"),
      .program = program,
      .buffers = buffers,
      .launch = launch,
      .reference = reference,
      .check_shapes = {{1, 128}, {37, 5124}}};
  // Some of these ask for more threads than a block can have; the tuner leaves them out.
  for (const int rows : {1, 2, 4, 8}) {
    for (const int warps : {1, 2, 4, 8, 16, 32}) {
      for (const int unroll : {1, 4})
        kernel.configs.push_back({{"rows", rows}, {"warps", warps}, {"unroll", unroll}});
    }
  }
  return kernel;
}

}  // namespace

int main(int count, char** words) {
  try {
    wavetune::TuneOptions options;
    options.budget_s = count > 1 ? std::stod(words[1]) : 15;
    const wavetune::TuneResult result = wavetune::tune(rms_norm(), options);
    const wavetune::Selector& selector = result.selector;
    if (count > 2) selector.save(words[2]);

    std::printf("kept %zu configs and dropped %zu\n", selector.configs().size(),
                result.dropped.size());
    if (const auto score = selector.held_out_score()) {
      std::printf("slowdown on %zu unseen shapes: %.3f\n", score->shapes, score->geomean);
    }
    // To run a pick, give launch() a CompiledKernel(program(config)) and your own buffers.
    for (const wavetune::Shape& shape : {wavetune::Shape{4, 8192}, {300, 4096}, {9000, 256}}) {
      const wavetune::Pick pick = selector.select(shape);
      std::printf("%s x %s: %s, %.1f us\n", std::to_string(shape[0]).c_str(),
                  std::to_string(shape[1]).c_str(),
                  to_string(selector.configs()[pick.config]).c_str(), pick.predicted_us);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rms_norm: %s\n", error.what());
    return 1;
  }
}
