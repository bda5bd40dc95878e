#include "tune/check.hpp"

#include "base/fail.hpp"
#include "cli/fitting.hpp"
#include "cli/progress_bar.hpp"
#include "cuda/isolation.hpp"
#include "measure/simulator/sim_measurer.hpp"
#include "ops/built_in.hpp"
#include "report/report.hpp"
#include "select/prepared_table.hpp"
#include "tune/tuner.hpp"

namespace wavetune::cli {
namespace {

constexpr double kBudgetS = 30;

std::unique_ptr<detail::Measurer> measurer_for(const Selector& selector, const std::string& device,
                                               TuneOptions options) {
  const detail::Table& table = detail::table_of(selector);
  if (device.starts_with(detail::kSimulated)) {
    return std::make_unique<detail::SimMeasurer>(
        table.family, device.substr(detail::kSimulated.size()), options.memory_limit_bytes);
  }
  if (!device.empty()) detail::reject("--device takes sim:NAME; leave it out for this GPU");
  const auto kernel = detail::BuiltIn::of(selector, table.device);
  const detail::Device gpu = detail::peek_device();
  const auto type = kernel.type_with(table.provenance.kernel_fingerprint, gpu);
  options.cold_weights = table.provenance.cache_policy != "warm";
  return detail::supervised_measurer(kernel.tunable(gpu, type.value_or(DataType::bf16)), options,
                                     false);
}

void run(const Arguments& arguments) {
  const Selector selector = Selector::load(arguments.text("table"));
  const detail::Table& table = detail::table_of(selector);
  TuneOptions options;
  options.budget_s = read_budget_s(arguments, kBudgetS);
  options.pins = read_pins(arguments);
  detail::validate_options(options, table.family);
  const bool simulated = table.device.name.starts_with(detail::kSimulated);
  const auto measurer = measurer_for(
      selector, arguments.text("--device", simulated ? table.device.name : ""), options);

  const detail::Checkup checkup = [&] {
    ProgressBar bar;
    options.progress = [&](const Progress& progress) { bar.show(progress); };
    return check_table(table, *measurer, options);
  }();
  for (const std::string& change : checkup.changes) fmt::print("changed: {}\n", change);
  for (const DroppedConfig& entry : checkup.broken) {
    fmt::print("broken: [{}]: {}\n", to_string(entry.config), entry.reason);
  }
  if (checkup.score.shapes > 0) {
    fmt::print("slowdown{}: {}\npicks take {:.2f} times their predicted time\n",
               measurer->subject().provenance.timer == "simulated" ? ", simulated" : "",
               detail::describe_score(checkup.score), checkup.drift);
  }
  if (!checkup.verdict.empty()) {
    fmt::print("retune: {}\n", checkup.verdict);
    detail::fail("{} should be tuned again", arguments.text("table"));
  }
  fmt::print("keep: it picks as well as when it was made\n");
}

}  // namespace

Command check_command() {
  return {"check",
          "Time a table's picks on this GPU, and say whether to tune again",
          {table_option(),
           {"--budget", "TIME", "Compiling included (default 30s)"},
           {"--pin", "NAME=VALUE", "The pins that the table was made with", Option::Count::many},
           {"--device", "sim:NAME", "A simulated GPU (default: that of a simulated table)"}},
          {"check gemm.json", "check simulated.json --device sim:a100"},
          run};
}

}  // namespace wavetune::cli
