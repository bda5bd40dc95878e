#include "cuda/compiler.hpp"

#include <csignal>
#include <thread>

#include "measure/process_pool.hpp"
#include "ops/built_in.hpp"
#include "ops/grouped_gemm/moe.hpp"
#include "ops/swiglu.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using namespace std::chrono_literals;

class Nvrtc : public testing::Test {
  void SetUp() override {
    try {
      compiler_version();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

Program tiny(const std::string& value) {
  return {.source = "extern \"C\" __global__ void k(int* p) { *p = VALUE; }",
          .entry = "k",
          .defines = {{"VALUE", value}}};
}

/// Each config is compiled in the two types by turns, and for the grouped GEMM with and without
/// SwiGLU. A stack frame is an array that left the registers, which ptxas does not call a spill.
void expect_clean_code(const BuiltIn& kernel) {
  const Device device = named_device("h100");
  const std::vector<Config> space = kernel.tunable(device, DataType::bf16).configs;
  const std::size_t forms = kernel.programs(device, {space.data(), 1}).size() / 2;
  run_in_processes(
      space.size() * forms, 120s,
      [&](std::size_t i) {
        return compile(kernel.programs(device, {&space[i / forms], 1})[i % (2 * forms)], "sm_90")
            .log;
      },
      [&](std::size_t i, const JobResult& result) {
        EXPECT_THAT(result.bytes,
                    AllOf(HasSubstr(" 0 bytes stack frame, 0 bytes spill stores"),
                          Not(HasSubstr("Performance Loss")), Not(HasSubstr("warning"))))
            << to_string(space[i / forms]);
        return true;
      });
}

TEST_F(Nvrtc, EveryGemmConfigCompilesWithoutSpillsOrSerialisedMultiplies) {
  expect_clean_code({Family::Kind::gemm});
}

TEST_F(Nvrtc, SoDoesEveryGroupedGemmConfig) { expect_clean_code({Family::Kind::grouped_gemm}); }

TEST_F(Nvrtc, SoDoesEveryAttentionConfig) {
  expect_clean_code({Family::Kind::attention, 64});
  expect_clean_code({Family::Kind::attention, 128});
}

TEST_F(Nvrtc, TheKernelsThatHaveNoConfigsCompile) {
  for (const DataType type : {DataType::bf16, DataType::fp16}) {
    for (const Program& program : {swiglu_program(type), moe_program(kDispatchKernel, type)}) {
      EXPECT_THAT(cached_cubin(program, "sm_90"), HasSubstr(program.entry));
    }
  }
}

TEST_F(Nvrtc, TheCacheIsReusedAndADamagedEntryIsRebuilt) {
  const std::string cubin = cached_cubin(tiny("1"), "sm_90");
  const std::string stamps = shell("stat -c %i cache/cubins/*").out;
  EXPECT_EQ(cached_cubin(tiny("1"), "sm_90"), cubin);
  EXPECT_EQ(shell("stat -c %i cache/cubins/*").out, stamps);
  shell("truncate -s 100 cache/cubins/*");
  EXPECT_EQ(cached_cubin(tiny("1"), "sm_90"), cubin);
  EXPECT_NE(cached_cubin(tiny("2"), "sm_90"), cubin);
  EXPECT_NE(cached_cubin(tiny("1"), "sm_80"), cubin);
}

TEST_F(Nvrtc, OneBadProgramFailsAlone) {
  std::map<std::size_t, std::string> errors;
  compile_in_parallel(std::array{tiny("1"), tiny("oops"), tiny("3")}, "sm_90",
                      [&](std::size_t i, const Failure& failure) {
                        errors[i] = failure.reason;
                        return true;
                      });
  EXPECT_THAT(errors, testing::ElementsAre(testing::Pair(0, ""),
                                           testing::Pair(1, HasSubstr("\"oops\" is undefined")),
                                           testing::Pair(2, "")));
}

TEST(ProcessPool, ACrashOrAHangCostsOnlyItsOwnJob) {
  std::map<std::size_t, std::string> results;
  run_in_processes(
      20, 2s,
      [](std::size_t job) {
        if (job == 2) std::raise(SIGKILL);
        if (job == 5) std::this_thread::sleep_for(1h);
        if (job == 7) throw Error("refused");
        return std::string(job == 9 ? 3'000'000 : 1, 'x');
      },
      [&](std::size_t job, const JobResult& result) {
        using enum Failure::Kind;
        const Failure::Kind lost = job == 2 ? compiler_crash : job == 5 ? compiler_hang : none;
        EXPECT_EQ(compile_failure(result).kind, job == 7 ? compile_error : lost);
        return results.emplace(job, result.bytes).second;
      });
  ASSERT_EQ(results.size(), 20);
  EXPECT_THAT(results[2], HasSubstr("died"));
  EXPECT_EQ(results[5], "stopped after 2 s");
  EXPECT_EQ(results[7], "refused");
  EXPECT_EQ(results[9].size(), 3'000'000);
}

TEST(ProcessPool, WhereChildrenCannotBeHadItMakesDoWithFewerOrFailsEachJob) {
  for (const bool once : {false, true}) {
    int forks = 0;
    const ProcessHooks hooks{[&] { return once && ++forks != 2 ? fork() : -1; }};
    std::vector<std::string> results;
    run_in_processes(
        5, 60s, [](std::size_t) { return "ran"; },
        [&](std::size_t, const JobResult& result) {
          results.push_back(result.bytes);
          return true;
        },
        hooks);
    EXPECT_THAT(results,
                AllOf(testing::SizeIs(5), testing::Each(HasSubstr(once ? "ran" : "cannot start"))));
  }
}

}  // namespace
}  // namespace wavetune::test
