#include "fit/fit.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "cli/fitting.hpp"
#include "cli/progress_bar.hpp"
#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"

namespace wavetune::cli {
namespace {

Family read_family(const Arguments& arguments) {
  const Family::Kind kind = detail::family_kind(arguments.text("--family"));
  if (kind != Family::Kind::custom) {
    refuse_options(arguments, {"--dimensions", "--blocks", "--loops", "--bytes"},
                   "without --family custom");
    return detail::built_in_family(kind);
  }
  for (const char* name : {"--dimensions", "--blocks", "--loops"}) {
    if (!arguments.has(name)) detail::reject("--family custom needs {}", name);
  }
  // The table takes its ranges from the recording.
  std::vector<Dimension> dimensions;
  for (const std::string_view name : detail::split(arguments.all("--dimensions").back(), ',')) {
    dimensions.push_back({std::string(detail::trim(name))});
  }
  return Family::custom(dimensions, arguments.text("--blocks"), arguments.text("--loops"),
                        arguments.text("--bytes"));
}

void run(const Arguments& arguments) {
  const Family family = read_family(arguments);
  detail::Device device = detail::named_device(arguments.text("--device"));
  device.sms = static_cast<int>(arguments.integer("--sms", device.sms, 1, 100'000));
  FitOptions options;
  read_fit_options(arguments, family, options);
  std::vector<std::string> inputs = arguments.all("recording");
  const std::vector<std::filesystem::path> paths(inputs.begin(), inputs.end());
  inputs.push_back(arguments.text("--shapes"));
  require_output(arguments.text("--output"), inputs);

  const detail::Recording recording = detail::read_recordings(paths, family);
  note(fmt::format("read {} timings of {} configs on {} shapes", recording.rows(),
                   recording.configs.size(), recording.trials.size()));
  const Selector selector = [&] {
    ProgressBar bar;
    return detail::make_selector(detail::fit_and_cross_validate(
        recording, device, options,
        [&](std::size_t done, std::size_t fits) { bar.show("fitting", done, fits); }));
  }();
  save_and_describe(selector, arguments.text("--output"));
}

}  // namespace

Command fit_command() {
  return {
      "fit",
      "Fit a table to recordings; needs no GPU",
      with_fit_options({
          {"recording", "FILE", "CSV files of timings, gzipped or not", Option::Count::many, true},
          {"--family", "FAMILY", "gemm, grouped_gemm, attention or custom", Option::Count::one,
           true},
          {"--device", "NAME",
           "Where they were measured: a100, h20, h100, h200, b200, mi308x or mi355x",
           Option::Count::one, true},
          {"-o,--output", "FILE", "The table", Option::Count::one, true},
          {"--sms", "N", "The SM count, if it is not the named device's"},
          {"--dimensions", "A,B,...", "custom: the columns that hold the shape"},
          {"--blocks", "EXPR", "custom: G, from dimensions and parameters"},
          {"--loops", "EXPR", "custom: L"},
          {"--bytes", "EXPR", "custom: the bytes that cross device memory (optional)"},
      }),
      {"fit data/h100/gemm.scatter.csv.gz --family gemm --device h100 -o gemm.json",
       "fit data/h100/gemm.anchors.csv.gz --family gemm --device h100 --model bilinear -o "
       "paper.json",
       "fit norm.csv --family custom --dimensions rows,width --blocks 'cdiv(rows, block_rows)' "
       "--loops 'cdiv(width, step)' --device a100 -o norm.json"},
      run};
}

}  // namespace wavetune::cli
