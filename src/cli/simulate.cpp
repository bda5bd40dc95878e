#include <cmath>

#include "base/device.hpp"
#include "cli/options.hpp"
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

struct Options {
  std::string device = "h100";
  int waves = 6;
  std::vector<double> deviations{0, 0.1, 0.4};
  std::uint64_t seed = 0;
  bool csv = false;
};

void run(const CLI::App& /*command*/, Options& options) {
  const auto& [name, waves, deviations, seed, csv] = options;
  const detail::Device device = detail::named_device(detail::replace_all(name, "sim:", ""));
  for (const double deviation : deviations) {
    if (deviation < 0 || deviation > 10)
      reject("--deviation takes numbers from 0 to 10, not {}", deviation);
  }

  if (csv) fmt::print("deviation,blocks,simulated_time\n");
  for (const double deviation : deviations) {
    const std::vector<double> times =
        detail::simulate_staircase(device.sms, waves, deviation, kTrials, seed);
    if (csv) {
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

void add_simulate(CLI::App& app) {
  const auto [command, options] =
      add_command(app, "simulate", "Show wave steps turning into a line as block times vary", run,
                  {"simulate", "simulate --device a100 --waves 32 --deviation 0.05,0.2 --csv"});
  command.add_option("--device", options.device, "Sets the SM count (default h100)");
  add_integer(command, "--waves", options.waves, 1, 256, "How many waves of blocks (default 6)");
  add_numbers(command, "--deviation", options.deviations,
              "Standard deviations of the block time, over its mean (default 0,0.1,0.4)");
  add_integer(command, "--seed", options.seed, 0, INT32_MAX, "Draw other block times");
  command.add_flag("--csv", options.csv, "Print the curves as CSV");
}

}  // namespace wavetune::cli
