#include "tune/check.hpp"

#include "cli/options.hpp"
#include "cli/progress_bar.hpp"
#include "cuda/isolation.hpp"
#include "measure/simulator/sim_measurer.hpp"
#include "ops/tables.hpp"
#include "report/report.hpp"
#include "select/prepared_table.hpp"
#include "tune/tuner.hpp"

namespace wavetune::cli {
namespace {

struct Options : TuneOptions {
  std::string table;
  std::string device;
};

/// On a real GPU, the table's configs get the parameters that the kernel has gained since.
std::unique_ptr<detail::Measurer> measurer_for(Selector& selector, Options& options) {
  const detail::Table& table = detail::table_of(selector);
  if (options.device.starts_with(detail::kSimulated)) {
    return std::make_unique<detail::SimMeasurer>(
        table.family, options.device.substr(detail::kSimulated.size()), options.memory_limit_bytes);
  }
  if (!options.device.empty()) reject("--device takes sim:NAME; leave it out for this GPU");
  options.cold_weights = table.provenance.cache_policy != "warm";
  detail::OpTable known = detail::read_op_table(selector, table.device);
  known.target.device = detail::peek_device();
  selector = known.selector;
  return detail::supervised_measurer(known.op->tunable(known.target), options, false);
}

void run(const CLI::App& command, Options& options) {
  Selector selector = Selector::load(options.table).given({});
  detail::validate_options(options, selector.family());
  const std::string made_on = detail::table_of(selector).device.name;
  if (command.count("--device") == 0 && made_on.starts_with(detail::kSimulated))
    options.device = made_on;
  const auto measurer = measurer_for(selector, options);

  const detail::Checkup checkup = [&] {
    ProgressBar bar;
    options.progress = [&](const Progress& progress) { bar.show(progress); };
    return check_table(detail::table_of(selector), *measurer, options);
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
    detail::fail("{} should be tuned again", options.table);
  }
  fmt::print("keep: it picks as well as when it was made\n");
}

}  // namespace

void add_check(CLI::App& app) {
  const auto [command, options] =
      add_command(app, "check", "Time a table's picks on this GPU, and say whether to tune again",
                  run, {"check gemm.json", "check simulated.json --device sim:a100"});
  options.budget_s = 30;
  add_table(command, options.table);
  add_seconds(command, "--budget", options.budget_s, "Compiling included (default 30s)");
  add_values(command, "--pin", options.pins, "The pins that the table was made with");
  command.add_option("--device", options.device,
                     "sim:NAME, a simulated GPU (default: that of a simulated table)");
}

}  // namespace wavetune::cli
