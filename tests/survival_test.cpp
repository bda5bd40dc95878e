// Runs that are killed, crowded or short of disk, with real processes and files.

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "base/text.hpp"
#include "store/cache_lock.hpp"
#include "store/files.hpp"
#include "support/toy_measurer.hpp"
#include "tune/fault_log.hpp"
#include "tune/journal.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using namespace std::chrono_literals;

pid_t in_child(const std::function<int()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work());
  return child;
}

int status_of(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

/// Memory that a child shares with its parent.
template <typename Value>
Value& shared() {
  return *new (mmap(nullptr, sizeof(Value), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
                    0)) Value();
}

TEST(Survival, AHundredKilledRunsLoseNoFinishedShape) {
  struct Log {
    std::atomic<std::size_t> count;
    std::array<std::array<std::int64_t, 2>, 100'000> shapes;
  };
  auto& finished = shared<Log>();
  Random random(7);
  for (int run = 0; run < 100; ++run) {
    const std::size_t before = finished.count;
    const pid_t child = in_child([&] {
      ToyMeasurer measurer;
      Shape last;
      measurer.on_measure = [&](const Shape& shape) {
        if (!last.empty() && shape != last) {
          finished.shapes.at(finished.count) = {last[0], last[1]};
          ++finished.count;
        }
        last = shape;
        std::this_thread::sleep_for(50us);
      };
      run_tuner(measurer, budget(1000));
      return 0;
    });
    // Most die while measuring, and the rest while they start.
    while (run % 4 != 0 && finished.count == before) {
      ASSERT_EQ(waitpid(child, nullptr, WNOHANG), 0);
      std::this_thread::sleep_for(100us);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(3000)));
    kill(child, SIGKILL);
    ASSERT_TRUE(WIFSIGNALED(status_of(child)));

    const ToyMeasurer measurer;
    const Journal journal(measurer.subject(), false);
    for (const auto& [rows, width] : std::span(finished.shapes).first(finished.count)) {
      ASSERT_TRUE(journal.has_shape({rows, width})) << "after run " << run;
    }
  }
  ToyMeasurer measurer;
  EXPECT_GE(run_tuner(measurer, budget(0.05)).reused_shapes, finished.count);
  EXPECT_GE(finished.count, 75);
}

TEST(Survival, AJournalKeepsWhatStandsBeforeDamage) {
  ToyMeasurer first;
  const std::size_t shapes = run_tuner(first, budget(0.05)).new_shapes;
  shell("for f in cache/journals/*; do echo 'x,y' >> $f; done");
  ToyMeasurer second;
  const TuneResult result = run_tuner(second, budget(0.05));
  EXPECT_EQ(result.reused_shapes, shapes);
  ToyMeasurer third;
  EXPECT_EQ(run_tuner(third, budget(0.05)).reused_shapes, shapes + result.new_shapes);
}

TEST(Survival, AJournalAndAFaultLogOfFormat1AreStillFoundAndBuiltOn) {
  std::filesystem::copy(source_file("tests/fixtures/format1.cache"), "cache",
                        std::filesystem::copy_options::recursive);
  ToyMeasurer measurer;
  const TuneResult result = run_tuner(measurer, budget(0.02));
  EXPECT_EQ(result.reused_shapes, 4);
  ASSERT_EQ(result.dropped.size(), 1);
  EXPECT_EQ(to_string(result.dropped[0].config), "rows=4 step=128 order=tall");
}

TEST(Survival, AJournalAndAFaultLogFollowTheirKernelToANewFingerprint) {
  std::filesystem::copy(source_file("tests/fixtures/format1.cache"), "cache",
                        std::filesystem::copy_options::recursive);
  const Subject released = ToyMeasurer().subject();
  Subject renamed = released;
  renamed.provenance.kernel_fingerprint = "new";
  const Timeouts timeouts = timeouts_of({});
  copy_records(renamed, timeouts, released.provenance.kernel_fingerprint);
  EXPECT_EQ(Journal(renamed, false).shape_count(), 4);
  EXPECT_EQ(FaultLog(renamed, timeouts).read().size(), 1);
}

TEST(Survival, AFullDiskIsToldAndTheRunGoesOnAndTheOldTableStays) {
  write_file("table.json", "old");
  const pid_t child = in_child([] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{1500, 1500};
    setrlimit(RLIMIT_FSIZE, &limit);
    ToyMeasurer measurer;
    const TuneResult result = run_tuner(measurer, budget(0.1));
    if (!result.warnings.at(0).starts_with("could not keep the measurements")) return 1;
    try {
      result.selector.save("table.json");
      return 2;
    } catch (const Error&) {
      return 0;
    }
  });
  EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(read_file("table.json"), "old");
  ToyMeasurer measurer;
  EXPECT_GT(run_tuner(measurer, budget(0.05)).reused_shapes, 2);
}

TEST(Survival, ALockWaitsForALivingHolderAndNotForADeadOne) {
  auto& held = shared<std::atomic<bool>>();
  const pid_t child = in_child([&] {
    const CacheLock lock("work");
    held = true;
    return pause();
  });
  while (!held) std::this_thread::sleep_for(1ms);
  EXPECT_FALSE(CacheLock("other work").waited());
  EXPECT_TRUE(CacheLock("work", [&] { kill(child, SIGKILL); }).waited());
  EXPECT_TRUE(WIFSIGNALED(status_of(child)));
  EXPECT_FALSE(CacheLock("work").waited());
}

TEST(Survival, OfEightRanksOneTunesAndAllGetItsTable) {
  // The first is stopped until all the others are waiting for it.
  const Finished run = shell(fmt::format(R"(
      rank() {{ exec {}/wavetune tune gemm --device sim:h100 --budget 20s -o $1.json 2>$1.log; }}
      rank 0 & first=$!
      until grep -qs ^tuning 0.log; do sleep 0.01; done
      kill -STOP $first
      for i in 1 2 3 4 5 6 7; do rank $i & done
      for try in $(seq 2000); do
        [ $(cat ?.log | grep -c ^waiting) = 7 ] && break; sleep 0.01
      done
      kill -CONT $first; wait)",
                                         WAVETUNE_BUILD));
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(shell("cat ?.log | grep -c ^measured").out, "1\n");
  for (int rank = 1; rank < 8; ++rank) {
    EXPECT_EQ(read_file(fmt::format("{}.json", rank)), read_file("0.json"));
  }
}

TEST(Survival, RunsAtOnceThatNameOtherFilesAlikeDoNotShare) {
  const Finished run = shell(fmt::format(R"(
      rank() {{
        mkdir $1; cd $1; printf 'm,n,k\n%s,4096,4096\n' $2 > shapes.csv
        exec {}/wavetune tune gemm --device sim:h100 --budget 5s --shapes shapes.csv $3 -o t.json 2>log
      }}
      pair() {{
        rank $1 1 $4 & first=$!
        until grep -qs ^tuning $1/log; do sleep 0.01; done
        kill -STOP $first
        rank $2 $3 $4 &
        until grep -qsE '^(tuning|waiting)' $2/log; do sleep 0.01; done
        kill -CONT $first; wait
      }}
      pair a b 4096; pair c d 1 --recording=r.csv)",
                                         WAVETUNE_BUILD));
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_NE(read_file("a/t.json"), read_file("b/t.json"));
  EXPECT_THAT(read_file("d/r.csv"), HasSubstr("latency_us"));
}

TEST(Survival, FilesPastTheLimitsAreRefusedInLittleMemory) {
  shell(
      "truncate -s 300M large.csv; gzip -1 < large.csv > large.csv.gz; "
      "yes '' | head -n 6000000 > long.csv");
  for (const auto& [name, words] : {std::pair{"large.csv", "limit of 256 MiB"},
                                    {"large.csv.gz", "limit of 256 MiB"},
                                    {"long.csv", "more than 5000000 lines"}}) {
    const Finished run =
        shell(fmt::format("ulimit -v 200000 && ulimit -t 1 && {}/wavetune fit {} --family gemm "
                          "--device h100 -o t.json",
                          WAVETUNE_BUILD, name));
    EXPECT_EQ(run.status, 2);
    EXPECT_THAT(run.err, HasSubstr(words));
  }
}

TEST(Survival, ALargeFileWithinTheLimitsIsReadWhole) {
  shell("seq -f %020.0f 2600000 | gzip -1 > large.gz");
  const std::string text = read_file("large.gz");
  EXPECT_EQ(text.size(), 21 * 2'600'000);
  EXPECT_TRUE(text.starts_with("00000000000000000001\n") && text.ends_with("2600000\n"));
}

}  // namespace
}  // namespace wavetune::test
