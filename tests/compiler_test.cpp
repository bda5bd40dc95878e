#include "cuda/compiler.hpp"

#include <csignal>
#include <cstdlib>
#include <thread>

#include "cuda/shared_library.hpp"
#include "measure/process_pool.hpp"
#include "ops/op.hpp"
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

class EveryOp : public Nvrtc, public testing::WithParamInterface<std::string> {};

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const Op* op : all_ops()) names.push_back(op->name);
  return names;
}
INSTANTIATE_TEST_SUITE_P(Compiles, EveryOp, testing::ValuesIn(op_names()),
                         [](const auto& test) { return test.param; });

/// Each config is compiled with each value of the traits, in the types of one width by turns. A
/// stack frame is an array that left the registers, which ptxas does not call a spill.
/// WAVETUNE_TEST_STRIDE=N takes every Nth program.
TEST_P(EveryOp, WithoutSpillsOrSerialisedMultiplies) {
  const Op& op = *find_op(GetParam());
  std::vector<Program> programs;
  for (const DataType type : op.types)
    std::ranges::copy(op.helpers(type), std::back_inserter(programs));
  for (const Config& traits : op.family != nullptr ? op.trait_values() : std::vector<Config>()) {
    for (std::size_t type = 0; type < op.types.size(); ++type) {
      const Target target{named_device("h100"), op.types[type], traits};
      const std::size_t turns =
          std::ranges::count(op.types, element_bytes(target.type), element_bytes);
      const std::vector<Config> space = op.space(target);
      for (std::size_t i = type % turns; i < space.size(); i += turns) {
        programs.push_back(op.variant(space[i], traits).program(target));
      }
    }
  }
  ASSERT_FALSE(programs.empty());
  if (const char* stride = std::getenv("WAVETUNE_TEST_STRIDE")) {
    std::erase_if(programs, [i = 0, n = std::stoi(stride)](auto&) mutable { return i++ % n != 0; });
  }
  run_in_processes(
      programs.size(), 120s, [&](std::size_t i) { return compile(programs[i], "sm_90").log; },
      [&](std::size_t i, const JobResult& result) {
        EXPECT_THAT(result.bytes,
                    AllOf(HasSubstr(" 0 bytes stack frame, 0 bytes spill stores"),
                          Not(HasSubstr("Performance Loss")), Not(HasSubstr("warning"))))
            << programs[i].entry << testing::PrintToString(programs[i].defines);
        return true;
      });
}

TEST_F(Nvrtc, IsOneThatTheDriverRuns) {
  const int major = std::stoi(compiler_version().substr(std::string("nvrtc ").size()));
  EXPECT_LE(major, driver_cuda_major().value_or(major));

  const Finished refused =
      shell("FAKE_DRIVER_VERSION=11080 LD_LIBRARY_PATH='" WAVETUNE_BUILD
            "/tests/fake_driver' '" WAVETUNE_BUILD "/wavetune' configs --compile '" +
            source_file("tables/gemm-h100.json") + "'");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("the driver is for CUDA 11"));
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

/// Moves the cache, with one cubin in it, to `wheel`, as if this compiler had made it.
std::string prebuild(const std::string& compiler) {
  std::string cubin = cached_cubin(tiny("1"), "sm_90");
  shell("rm -rf wheel; mv cache wheel; cd wheel/cubins; for f in *; do mv $f " + compiler +
        "-${f#*-}; done");
  return cubin;
}

TEST_F(Nvrtc, APrebuiltCubinIsNotCompiledAgainUnlessItIsDamaged) {
  const std::string cubin = prebuild("12.9");
  ASSERT_TRUE(use_prebuilt("wheel", 13));
  EXPECT_EQ(compiler_of(true), "nvrtc 12.9");
  EXPECT_EQ(compiler_of(false), compiler_version());
  compile_in_parallel(std::array{tiny("1")}, "sm_90", [](auto&&...) { return true; });
  EXPECT_EQ(cached_cubin(tiny("1"), "sm_90"), cubin);
  EXPECT_FALSE(std::filesystem::exists("cache"));

  EXPECT_NE(cached_cubin(tiny("2"), "sm_90"), cubin);
  shell("truncate -s 100 wheel/cubins/*");
  EXPECT_EQ(cached_cubin(tiny("1"), "sm_90"), cubin);
  EXPECT_EQ(shell("ls cache/cubins | wc -l; cat wheel/cubins/* | wc -c").out, "2\n100\n");
  EXPECT_FALSE(use_prebuilt("nowhere", 13));
}

TEST_F(Nvrtc, PrebuiltCubinsAreLeftIfTheDriverCannotRunThem) {
  prebuild("14.0");
  EXPECT_TRUE(use_prebuilt("wheel", 14));
  EXPECT_FALSE(use_prebuilt("wheel", 13));
  EXPECT_EQ(compiler_of(true), compiler_version());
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
