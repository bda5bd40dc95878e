// Bad configs and a full GPU: on the real driver, and on one that only fails like it.

#include <fmt/core.h>

#include <sstream>

#include "base/text.hpp"
#include "cuda/compiler.hpp"
#include "cuda/isolation.hpp"
#include "support/support.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using testing::Contains;
using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

class Faults : public testing::TestWithParam<std::string_view> {
 protected:
  void SetUp() override {
    try {
      compiler_version();
      if (GetParam() == "gpu") peek_device();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  /// Makes a shell's later commands use this test's driver.
  static std::string driver() {
    return GetParam() == "gpu" ? ""
                               : "export LD_LIBRARY_PATH='" WAVETUNE_BUILD
                                 "/tests/fake_driver':$LD_LIBRARY_PATH; ";
  }

  static std::string program(const std::string& arguments) {
    return "'" WAVETUNE_BUILD "/tests/faulty_kernel' " + arguments;
  }

  static Finished run(const std::string& arguments) { return shell(driver() + program(arguments)); }

  static std::vector<std::string> lines(const Finished& run, std::string_view start) {
    std::vector<std::string> found;
    for (const std::string_view line : split(run.out, '\n')) {
      if (line.starts_with(start)) found.emplace_back(line);
    }
    return found;
  }
};

INSTANTIATE_TEST_SUITE_P(On, Faults, testing::Values("gpu", "fake_driver"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(Faults, EachBadConfigCostsOnlyItselfAndIsNotTriedAgain) {
  const std::string arguments = "worker 1:0 2:0 1:2000 2:2000 3:0 3:2000 5:0";
  const Finished first = run(arguments);
  ASSERT_EQ(first.status, 0) << first.err;
  EXPECT_THAT(
      lines(first, "dropped"),
      UnorderedElementsAre(HasSubstr("flaw=1 from=0]: faults when it is checked: an illegal mem"),
                           HasSubstr("flaw=2 from=0]: hangs when it is checked: still running"),
                           ContainsRegex("flaw=1 from=2000]: faults on count=.*: an illegal mem"),
                           ContainsRegex("flaw=2 from=2000]: hangs on count=.* after 1 s"),
                           ContainsRegex("flaw=3 from=0]: faults when .* exited with status 9"),
                           ContainsRegex("flaw=3 from=2000]: faults on count=.* with status 9"),
                           HasSubstr("flaw=5 from=0]: does not compile: stopped after 3 s")));
  EXPECT_THAT(lines(first, "kept"), AllOf(Not(testing::IsEmpty()), Each(HasSubstr("flaw=0"))));
  EXPECT_THAT(lines(run(arguments), "dropped"),
              AllOf(testing::SizeIs(7), Each(HasSubstr("in an earlier run"))));
}

TEST_P(Faults, InAGraphOfChainsTheBadConfigIsStillTheOneThatIsNamed) {
  const Finished finished = run("chained 1:2000 2:2000");
  ASSERT_EQ(finished.status, 0) << finished.err;
  EXPECT_THAT(lines(finished, "dropped"),
              UnorderedElementsAre(HasSubstr("flaw=1 from=2000]: faults on count="),
                                   HasSubstr("flaw=2 from=2000]: hangs on count=")));
}

TEST_P(Faults, AConfigThatSpoilsTheInputsGetsNoOtherDropped) {
  if (GetParam() != "gpu") GTEST_SKIP() << "the fake driver computes nothing";
  const Finished finished = run("worker 4:0 4:1 4:2");
  ASSERT_EQ(finished.status, 0) << finished.err;
  EXPECT_THAT(lines(finished, "dropped"), Not(Contains(HasSubstr("flaw=0"))));
}

TEST_P(Faults, InAProcessThatStartedCudaAFaultIsNamedAndTheNextRunGoesOn) {
  const Finished first = run("inside 1:200000");
  EXPECT_EQ(first.status, 1);
  EXPECT_THAT(first.err,
              ContainsRegex("flaw=1 from=200000] of faulty faults on count=.*run it again"));
  const Finished second = run("inside 1:200000");
  ASSERT_EQ(second.status, 0) << second.err;
  EXPECT_THAT(lines(second, "dropped"), ElementsAre(HasSubstr("flaw=1")));
  EXPECT_THAT(second.out, Not(HasSubstr("reused 0 ")));
}

TEST_P(Faults, InAProcessThatStartedCudaAHangIsNamedAndTheNextRunGoesOn) {
  const Finished first = shell(driver() + program("inside 2:2000") + R"( 2>log & tuner=$!
      for try in $(seq 3000); do [ -s log ] && break; sleep 0.01; done
      kill -9 $tuner; wait; cat log)");
  EXPECT_THAT(first.out, HasSubstr("flaw=2 from=2000] hangs on the GPU"));
  EXPECT_THAT(lines(run("inside 2:2000"), "dropped"), ElementsAre(HasSubstr("flaw=2")));
}

TEST_P(Faults, OutOfMemoryIsTriedAgainWithThePoolsFreedAndThenTheShapeIsSkipped) {
  const Finished finished = run("crowded");
  EXPECT_EQ(finished.out,
            "400 ran\n401 ran\n900 skipped\n402 ran\n"
            "skipped 1 shapes for which the GPU had no memory left\n")
      << finished.err;
}

TEST_P(Faults, MemoryStaysFlatOverThousandsOfShapes) {
  const Finished finished = run("long");
  std::int64_t gpu_bytes = 0;
  std::int64_t host_bytes = 0;
  ASSERT_TRUE(std::istringstream(finished.out) >> gpu_bytes >> host_bytes) << finished.err;
  // CUPTI keeps buffers of its own in both.
  const std::int64_t slack_bytes = GetParam() == "gpu" ? 32 << 20 : 1 << 18;
  EXPECT_LE(gpu_bytes, slack_bytes);
  EXPECT_LE(host_bytes, slack_bytes);
}

TEST_P(Faults, TheCommandMeasuresInAWorkerThatDoesNotOutliveIt) {
  const Finished finished = shell(driver() + fmt::format(R"(
      rm -f cache/cubins  # Shared ones would not show that the worker has started.
      '{}/wavetune' tune gemm -o t.json 2>log & tuner=$!
      for try in $(seq 3000); do ls cache/cubins/* >/dev/null 2>&1 && break; sleep 0.01; done
      worker=$(grep -ls "^PPid:.$tuner$" /proc/[0-9]*/status | cut -d/ -f3)
      grep -q libcuda /proc/$worker/maps && echo the worker has the driver
      kill -9 $tuner; wait
      for try in $(seq 1000); do grep -qs '^State:.[^Z]' /proc/$worker/status || exit 0; sleep 0.01; done
      exit 1)",
                                                         WAVETUNE_BUILD));
  EXPECT_EQ(finished.out, "the worker has the driver\n") << shell("cat log").out;
  EXPECT_EQ(finished.status, 0);
}

}  // namespace
}  // namespace wavetune::test
