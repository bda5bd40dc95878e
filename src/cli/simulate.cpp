#include <cmath>

#include "base/device.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "measure/simulator/staircase.hpp"

namespace wavetune::cli {
namespace {

constexpr int kTrials = 200;

std::string draw(const std::vector<double>& times) {
  constexpr std::size_t kColumns = 72;
  constexpr int kRows = 12;
  std::vector<std::string> rows(kRows, std::string(kColumns, ' '));
  for (std::size_t column = 0; column < kColumns; ++column) {
    const double time = times[(2 * column + 1) * times.size() / (2 * kColumns)];
    rows[kRows - std::max(std::lround(time / times.back() * kRows), 1L)][column] = '*';
  }
  std::string text;
  for (const std::string& row : rows) {
    const std::string label = &row == &rows.front() ? fmt::format("{:.1f}", times.back()) : "";
    text += fmt::format("{:>6} |{}\n", label, row.substr(0, row.find_last_not_of(' ') + 1));
  }
  return text + fmt::format("{:>6} +{}\n{:>{}} blocks\n", 0, std::string(kColumns, '-'),
                            times.size(), kColumns + 1);
}

void run(const Arguments& arguments) {
  const detail::Device device =
      detail::named_device(detail::replace_all(arguments.text("--device", "h100"), "sim:", ""));
  const auto waves = static_cast<int>(arguments.integer("--waves", 6, 1, 256));
  const auto seed = arguments.integer("--seed", 0, 0, INT32_MAX);
  const std::vector<double> deviations =
      arguments.has("--deviation") ? arguments.numbers("--deviation") : std::vector{0.0, 0.1, 0.4};
  for (const double deviation : deviations) {
    if (deviation < 0 || deviation > 10)
      detail::reject("--deviation takes numbers from 0 to 10, not {}", deviation);
  }

  if (arguments.has("--csv")) fmt::print("deviation,blocks,simulated_time\n");
  for (const double deviation : deviations) {
    const std::vector<double> times =
        detail::simulate_staircase(device.sms, waves, deviation, kTrials, seed);
    if (arguments.has("--csv")) {
      for (std::size_t i = 0; i < times.size(); ++i)
        fmt::print("{},{},{:.4f}\n", deviation, i + 1, times[i]);
      continue;
    }
    fmt::print("Simulated time on {} SMs, in mean block times; blocks vary by {:g}%\n{}",
               device.sms, deviation * 100, draw(times));
    fmt::print("sharpness of wave {}: {:.2f} (1 is a step, 0 a line)\n\n", waves,
               detail::step_sharpness(times, device.sms, waves));
  }
}

}  // namespace

Command simulate_command() {
  return {"simulate",
          "Show wave steps turning into a line as block times vary",
          {{"--device", "NAME", "Sets the SM count (default h100)"},
           {"--waves", "W", "How many waves of blocks (default 6)"},
           {"--deviation", "D,D,...",
            "Standard deviations of the block time, over its mean (default 0,0.1,0.4)"},
           {"--seed", "N", "Draw other block times"},
           {"--csv", "", "Print the curves as CSV", Option::Count::flag}},
          {"simulate", "simulate --device a100 --waves 32 --deviation 0.05,0.2 --csv"},
          run};
}

}  // namespace wavetune::cli
