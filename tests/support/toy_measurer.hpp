#pragma once

#include <set>

#include "base/numbers.hpp"
#include "support/support.hpp"
#include "tune/tuner.hpp"

namespace wavetune::test {

/// Answers from a recording's own formula, on a clock that only measuring moves.
class ToyMeasurer final : public detail::Measurer {
 public:
  explicit ToyMeasurer(std::string fingerprint = "toy", std::string compiler = "")
      : subject_{toy_custom_recording().family,
                 detail::named_device("h100"),
                 {"toy", std::move(fingerprint), std::move(compiler), "", ""},
                 toy_custom_recording().configs} {}

  [[nodiscard]] const detail::Subject& subject() const override { return subject_; }
  [[nodiscard]] bool fits(const Shape& shape) const override {
    return shape[0] * shape[1] < 50'000'000;
  }
  [[nodiscard]] double clock_s() const override { return clock_s_; }

  [[nodiscard]] std::map<std::size_t, detail::Failure> failures() const override { return lost; }

  std::vector<detail::ConfigStatus> prepare(std::span<const std::size_t> configs,
                                            const KeepGoing& keep_going) override {
    std::vector<detail::ConfigStatus> outcomes;
    std::size_t usable = 0;
    for (const std::size_t config : configs) {
      clock_s_ += compile_s;
      outcomes.push_back({config, {0, 0, 132}, {}});
      if (broken.contains(config))
        outcomes.back().failure = {detail::Failure::Kind::wrong_result, "wrong result"};
      usable += broken.contains(config) ? 0 : 1;
      if (!keep_going(usable)) break;
    }
    return outcomes;
  }

  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override {
    EXPECT_TRUE(fits(shape));
    if (clock_s_ > dies_at_s) throw Error("the GPU fell off the bus");
    if (on_measure) on_measure(shape);
    shapes.insert(shape);
    std::vector<double> latencies_us;
    for (const std::size_t config : configs) {
      EXPECT_FALSE(broken.contains(config));
      const std::int64_t rows = subject_.configs[config].at("rows");
      const std::int64_t step = subject_.configs[config].at("step");
      const auto steps =
          static_cast<double>(detail::ceil_div(detail::ceil_div(shape[0], rows), 132) *
                              detail::ceil_div(shape[1], step));
      latencies_us.push_back(2 + steps * (0.05 + static_cast<double>(rows * step) * 1e-4));
      clock_s_ += costs().run_s(latencies_us.back()) * repeats;
    }
    return latencies_us;
  }

  std::function<void(const Shape&)> on_measure;
  double compile_s = 0;
  double dies_at_s = INFINITY;
  std::set<std::size_t> broken;
  std::map<std::size_t, detail::Failure> lost;
  std::set<Shape> shapes;

 private:
  detail::Subject subject_;
  double clock_s_ = 0;
};

inline TuneOptions budget(double seconds) {
  TuneOptions options;
  options.budget_s = seconds;
  return options;
}

}  // namespace wavetune::test
