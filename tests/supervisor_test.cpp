// Measurers in real child processes that die, and a GPU whose speed changes.

#include "measure/supervisor.hpp"

#include <unistd.h>

#include <csignal>

#include "base/text.hpp"
#include "measure/worker.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"
#include "support/toy_measurer.hpp"

namespace wavetune::test {
namespace {

using namespace detail;
using testing::ElementsAre;
using testing::IsEmpty;
using Configs = std::span<const std::size_t>;

/// The toy, which first lets `before` see what is about to run.
class Wayward final : public Candidates {
 public:
  explicit Wayward(std::function<void(Configs)> before) : before_(std::move(before)) {}

  [[nodiscard]] const Subject& subject() const override { return toy_.subject(); }
  [[nodiscard]] bool fits(const Shape& shape) const override { return toy_.fits(shape); }
  [[nodiscard]] double clock_s() const override { return toy_.clock_s(); }

  void compile(std::span<const Build> builds, const OnCompiled& done) override {
    for (std::size_t position = 0; position < builds.size(); ++position)
      done(position, {0, 0, 132}, {});
  }

  std::map<std::size_t, Failure> check(Configs configs) override {
    if (also_when_checked) before_(configs);
    return {};
  }

  std::vector<double> measure(const Shape& shape, Configs configs, int repeats) override {
    before_(configs);
    return toy_.measure(shape, configs, repeats);
  }

  bool also_when_checked = false;

 private:
  ToyMeasurer toy_;
  std::function<void(Configs)> before_;
};

Supervisor supervised(const std::function<void(Configs)>& before, bool when_checked = false,
                      const std::vector<std::size_t>& fault_groups = {}) {
  const auto make = [=] {
    auto measurer = std::make_unique<Wayward>(before);
    measurer->also_when_checked = when_checked;
    return measurer;
  };
  const auto start = [make] {
    const ToyMeasurer toy;
    const auto main = [&](const Channel& channel) { serve(channel, make, 10); };
    return connect_to(std::make_shared<ChildProcess>(main), toy.subject().family,
                      toy.subject().configs);
  };
  return {start, {.timeouts = timeouts_of({}), .fault_groups = fault_groups}};
}

bool has(Configs configs, std::size_t config) { return std::ranges::count(configs, config) > 0; }
bool always(std::size_t /*usable*/) { return true; }

/// The configs that are lost in measuring all of them on a few shapes.
std::vector<std::size_t> failed_configs(Supervisor supervisor) {
  supervisor.prepare(indices(6), always);
  for (std::int64_t rows = 1; rows < 5; ++rows) supervisor.measure({rows, 64}, indices(6), 1);
  std::vector<std::size_t> configs;
  for (const auto& [config, failure] : supervisor.failures()) configs.push_back(config);
  return configs;
}

TEST(Supervisor, AConfigThatIsLostAsLateAsTheScoringLeavesTheTable) {
  ToyMeasurer toy("another");
  const Config favourite = run_tuner(toy, budget(0.1)).selector.configs().front();
  const std::size_t bad = match_configs({&favourite, 1}, toy.subject().configs)[0].value();
  Supervisor supervisor = supervised([&](Configs configs) {
    if (has(configs, bad) && std::filesystem::exists("scoring")) std::raise(SIGKILL);
  });
  TuneOptions options = budget(100);
  options.model = Model::bilinear;
  options.waves = 4;
  options.progress = [](const Progress& progress) {
    if (progress.stage == "scoring") write_file("scoring", "");
  };
  const TuneResult result = run_tuner(supervisor, options);
  ASSERT_EQ(result.dropped.size(), 1);
  EXPECT_EQ(result.dropped[0].config, favourite);
  EXPECT_THAT(result.dropped[0].reason, HasSubstr("its process died (Killed)"));
  EXPECT_THAT(result.selector.configs(), Not(testing::Contains(favourite)));
  EXPECT_GT(result.selector.held_out_score()->shapes, 5);
}

TEST(Supervisor, TheSuspectIsClearedIfAnotherConfigFaultsAlone) {
  EXPECT_THAT(failed_configs(supervised([](Configs configs) {
                if (has(configs, 4)) throw Fault("illegal access", configs.back());
              })),
              ElementsAre(4));
}

TEST(Supervisor, ConfigsOfOneFaultGroupAreDroppedTogether) {
  const auto before = [](Configs configs) {
    if (has(configs, 4)) throw Fault("illegal access", 4);
  };
  EXPECT_THAT(failed_configs(supervised(before, false, {0, 1, 2, 0, 1, 2})), ElementsAre(1, 4));
}

TEST(Supervisor, AWorkerThatIsKilledOnceGetsNoConfigBlamed) {
  EXPECT_THAT(failed_configs(supervised([](Configs) {
                if (std::filesystem::create_directory("killed")) std::raise(SIGKILL);
              })),
              IsEmpty());
}

TEST(Supervisor, AConfigThatKeepsFaultingOnlyInCompanyIsDropped) {
  EXPECT_THAT(failed_configs(supervised([](Configs configs) {
                if (has(configs, 2) && configs.size() > 1) throw Fault("illegal access", 2);
              })),
              ElementsAre(2));
}

TEST(Supervisor, AConfigThatTripsOverAnothersDamageIsCheckedAgain) {
  Supervisor supervisor = supervised(
      [damaged = false](Configs configs) mutable {
        if (has(configs, 1)) damaged = true;
        if (has(configs, 2) && damaged) throw Fault("illegal access", 2);
      },
      true);
  EXPECT_THAT(supervisor.prepare(indices(6), always),
              AllOf(testing::SizeIs(6),
                    testing::Each(testing::Field(&ConfigStatus::failure, testing::IsFalse()))));
}

TEST(Supervisor, WhatIsNoConfigsFaultEndsTheRunWithItsCause) {
  EXPECT_THAT([] { failed_configs(supervised([](Configs) { _exit(3); })); },
              testing::ThrowsMessage<Error>(HasSubstr("making the data on tokens=1")));
  EXPECT_THAT([] { failed_configs(supervised([](Configs) { throw InputError("no buffers"); })); },
              rejects("no buffers"));
  TuneOptions options;
  options.kernel_timeout_s = 0;
  ToyMeasurer toy;
  EXPECT_THAT([&] { run_tuner(toy, options); }, rejects("the kernel timeout must be from"));
}

/// The toy, slower for a part of its clock.
class Throttled final : public Measurer {
 public:
  Throttled(double from_s, double to_s, double factor = 2, const char* timer = "events")
      : from_s_(from_s), to_s_(to_s), factor_(factor) {
    subject_.provenance.timer = timer;
  }

  [[nodiscard]] const Subject& subject() const override { return subject_; }
  [[nodiscard]] bool fits(const Shape& shape) const override { return toy_.fits(shape); }
  [[nodiscard]] double clock_s() const override { return toy_.clock_s(); }
  std::vector<ConfigStatus> prepare(Configs configs, const KeepGoing& keep_going) override {
    return toy_.prepare(configs, keep_going);
  }

  std::vector<double> measure(const Shape& shape, Configs configs, int repeats) override {
    const double start_s = clock_s();
    std::vector<double> latencies_us = toy_.measure(shape, configs, repeats);
    for (double& latency_us : latencies_us) {
      latency_us *=
          (start_s >= from_s_ && start_s < to_s_ ? factor_ : 1) * (1 + 0.01 * random_.normal());
    }
    if (configs.size() == 1 && repeats == 1) {
      lone_s += clock_s() - start_s;
      if (fickle.empty()) fickle = shape;
      if (shape == fickle && random_.uniform() < 0.3) latencies_us[0] *= luck;
    }
    return latencies_us;
  }

  /// The time that went on single runs of one config.
  double lone_s = 0;
  /// The first shape that is run so, and a factor that its time often takes.
  Shape fickle;
  double luck = 1;

 private:
  ToyMeasurer toy_;
  Subject subject_ = toy_.subject();
  Random random_{1};
  double from_s_;
  double to_s_;
  double factor_;
};

std::size_t skewed_rows(const std::filesystem::path& path) {
  ToyMeasurer toy;
  const Recording recording = read_recordings({&path, 1}, toy.subject().family);
  const auto in_toy = match_configs(recording.configs, toy.subject().configs);
  std::size_t count = 0;
  for (const Trial& trial : recording.trials) {
    for (const Timing& timing : trial.timings) {
      const double true_us = toy.measure(trial.shape, std::array{*in_toy[timing.config]}, 1)[0];
      count += timing.latency_us > 1.1 * true_us ? 1 : 0;
    }
  }
  return count;
}

TEST(SpeedMonitor, ASlowStretchIsMeasuredAgainInTheJournalTooAndTold) {
  for (const double from_s : {0.0, 0.3}) {
    Throttled measurer(from_s, from_s + 0.12);
    TuneOptions options = budget(1);
    options.fresh = true;
    options.recording = "r.csv";
    const TuneResult result = run_tuner(measurer, options);
    EXPECT_THAT(result.warnings, ElementsAre(AllOf(HasSubstr("slower, through throttling"),
                                                   testing::EndsWith("were measured again"))));
    EXPECT_LE(result.elapsed_s, 1);
    EXPECT_EQ(skewed_rows("r.csv"), 0);
    EXPECT_EQ(skewed_rows(trim(shell("ls cache/journals/*").out)), 0);
  }
}

TEST(SpeedMonitor, ASlowdownThatLastsIsTold) {
  Throttled measurer(0.3, 9);
  EXPECT_THAT(run_tuner(measurer, budget(1)).warnings, ElementsAre(HasSubstr("could not be")));
}

TEST(SpeedMonitor, InChainsThePowerLimitIsNoAlarmButANeighbourIs) {
  const auto warnings = [](double factor, const char* timer) {
    Throttled measurer(0.3, 9, factor, timer);
    TuneOptions options = budget(1);
    options.fresh = true;
    return run_tuner(measurer, options).warnings.size();
  };
  EXPECT_EQ(warnings(1.3, "cupti"), 1);
  EXPECT_EQ(warnings(1.3, kChainTimer), 0);
  EXPECT_EQ(warnings(2, kChainTimer), 1);
}

TEST(SpeedMonitor, OnASteadyGpuItSaysNothingAndTakesUnderTwoPercent) {
  Throttled measurer(9, 9);
  EXPECT_THAT(run_tuner(measurer, budget(1)).warnings, IsEmpty());
  EXPECT_THAT(measurer.lone_s, AllOf(testing::Gt(0.005), testing::Lt(0.02)));
}

TEST(SpeedMonitor, OneShapeWhoseTimeSwingsIsNoAlarm) {
  for (const double luck : {0.6, 1.6}) {
    Throttled measurer(9, 9);
    measurer.luck = luck;
    TuneOptions options = budget(1);
    options.fresh = true;
    EXPECT_THAT(run_tuner(measurer, options).warnings, IsEmpty());
    EXPECT_FALSE(measurer.fickle.empty());
  }
}

}  // namespace
}  // namespace wavetune::test
