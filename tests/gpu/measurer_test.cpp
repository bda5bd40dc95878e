#include <set>
#include <thread>

#include "cuda/sources.hpp"
#include "cuda/test_data.hpp"
#include "cuda/timer.hpp"
#include "gpu/gpu_test.hpp"
#include "wavetune/tune.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using Role = Buffer::Role;

TEST_F(OnGpu, TimersCountEveryKernelOfACallAndNoGap) {
  const CompiledKernel hold = support_kernel("wavetune_hold", 1);
  const auto busy = [&](Stream stream) { hold.launch({}, stream, 200'000ULL); };
  const std::vector<Call> calls{busy,
                                [&](Stream stream) {
                                  busy(stream);
                                  busy(stream);
                                },
                                [&](Stream stream) {
                                  std::this_thread::sleep_for(std::chrono::microseconds(100));
                                  busy(stream);
                                }};
  for (const auto& make : {make_timer, make_event_timer, +[] { return make_chain_timer(); }}) {
    Random random(1);
    const std::unique_ptr<Timer> timer = make();
    EXPECT_THAT(interleaved_us(*timer, calls, 9, random),
                testing::Pointwise(testing::DoubleNear(20), {200.0, 400.0, 200.0}))
        << timer->name();
  }
}

TEST_F(OnGpu, ColdWeightsMoveThroughManyTimesL2AndInputsStay) {
  const std::vector<Buffer> buffers{{Role::input, DataType::bf16, 1 << 20},
                                    {Role::weights, DataType::bf16, 8 << 20}};
  for (const bool cold : {true, false}) {
    TestData data(cold, device_.l2_bytes, std::int64_t{4} << 30);
    data.bind(buffers);
    std::set<void*> inputs;
    std::set<void*> weights;
    for (int i = 0; i < 500; ++i) {
      const auto addresses = data.next();
      inputs.insert(addresses[0]);
      weights.insert(addresses[1]);
    }
    EXPECT_EQ(inputs.size(), 1);
    EXPECT_EQ(std::ssize(weights) * (16 << 20) >= 15 * device_.l2_bytes, cold);

    double squares = 0;
    for (const double value : download(*weights.rbegin(), DataType::bf16, 100'000))
      squares += value * value;
    EXPECT_NEAR(squares / 100'000, 1, 0.05);
  }
}

TEST_F(OnGpu, TestDataStaysWithinItsLimit) {
  constexpr std::int64_t kLimit = 256 << 20;
  TestData data(false, device_.l2_bytes, kLimit);
  EXPECT_FALSE(data.fits(std::array{Buffer{Role::input, DataType::fp32, kLimit / 4 + 1}}));
  data.bind({{Role::input, DataType::fp32, kLimit / 5}});
  data.bind({{Role::output, DataType::fp32, kLimit / 5}});
  EXPECT_LE(data.peak_bytes(), kLimit);
}

/// y[i] = 2 * x[index[i]], with a mistake for each value of `fault` but 0.
CudaKernel faulty_gather() {
  CudaKernel kernel;
  kernel.name = "gather";
  kernel.family = Family::custom({{"count", 1, 1 << 16}}, "cdiv(count, threads)", "1");
  for (int fault = 0; fault <= 4; ++fault)
    kernel.configs.push_back({{"threads", 128}, {"fault", fault}});
  kernel.configs.push_back({{"threads", 512}, {"fault", 0}});
  kernel.configs.push_back({{"threads", 2048}, {"fault", 0}});
  kernel.program = [](const Config& config) {
    return Program{.source = R"(
      static_assert(FAULT != 4, "does not build");
      extern "C" __global__ void gather(const float* x, const int* index, float* y, long long count) {
        const long long i = blockIdx.x * THREADS + threadIdx.x;
        if (i < count - (FAULT == 1)) y[i] = (FAULT == 2 && i == 77 ? 2.01F : 2) * x[index[i]];
        if (FAULT == 3 && i == count) y[i] = 0;
      })",
                   .entry = "gather",
                   .defines = defines_for(config),
                   .threads = static_cast<int>(config.at("threads"))};
  };
  kernel.buffers = [](const Shape& shape) {
    return std::vector<Buffer>{
        {Role::input, DataType::fp32, shape[0]},
        {Role::input, DataType::int32, shape[0], [=](std::int64_t i) { return shape[0] - 1 - i; }},
        {Role::output, DataType::fp32, shape[0]}};
  };
  kernel.launch = [](const Launch& call) {
    call.kernel.launch({static_cast<unsigned>(ceil_div(call.shape[0], call.config.at("threads")))},
                       call.stream, call.buffers[0], call.buffers[1], call.buffers[2],
                       call.shape[0]);
  };
  kernel.reference = [](const Shape& shape, HostBuffers& data) {
    for (std::int64_t i = 0; i < shape[0]; ++i)
      data[2][i] = 2 * data[0][static_cast<std::size_t>(data[1][i])];
  };
  kernel.check_shapes = {{1000}};
  return kernel;
}

TEST_F(OnGpu, WrongConfigsOfAUsersKernelNeverEnterTheTable) {
  TuneOptions options;
  options.budget_s = 6;
  const TuneResult result = tune(faulty_gather(), options);
  std::map<std::int64_t, std::string> reasons;
  for (const DroppedConfig& dropped : result.dropped)
    reasons[dropped.config.at("fault")] = dropped.reason;
  using testing::Pair;
  EXPECT_THAT(reasons, testing::ElementsAre(Pair(0, HasSubstr("does not fit: 2048 threads")),
                                            Pair(1, HasSubstr("never written) at element 999")),
                                            Pair(2, HasSubstr("at element 77")),
                                            Pair(3, HasSubstr("past its end")),
                                            Pair(4, HasSubstr("does not build"))));
  for (const Config& config : result.selector.configs()) EXPECT_EQ(config.at("fault"), 0);
}

TEST_F(OnGpu, TheExampleKernelTunes) {
  const Finished run = shell("'" WAVETUNE_BUILD "/examples/rms_norm' 6 t.json");
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, HasSubstr("dropped 12\n"));
  EXPECT_GT(Selector::load("t.json").configs().size(), 1);
}

}  // namespace
}  // namespace wavetune::test
