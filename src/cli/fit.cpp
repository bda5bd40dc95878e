#include "fit/fit.hpp"

#include <fmt/ranges.h>

#include "cli/fitting.hpp"
#include "cli/progress_bar.hpp"
#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"

namespace wavetune::cli {
namespace {

struct Options : FitOptions {
  std::vector<std::string> recordings, given;
  std::string family, device, output, shapes;
  int sms = 0;
  std::string dimensions, blocks, loops, bytes;
};

Family read_family(const CLI::App& command, const Options& options) {
  const Family::Kind kind = detail::family_kind(options.family);
  if (!detail::descriptor_of(kind).dimensions.empty()) {
    refuse_options(command, {"--dimensions", "--blocks", "--loops", "--bytes"},
                   "without --family custom");
    return detail::built_in_family(kind);
  }
  for (const char* name : {"--dimensions", "--blocks", "--loops"}) {
    if (command.count(name) == 0) reject("--family custom needs {}", name);
  }
  // The table takes its ranges from the recording.
  std::vector<Dimension> dimensions;
  for (const std::string_view name : detail::split(options.dimensions, ',')) {
    dimensions.push_back({std::string(detail::trim(name))});
  }
  return Family::custom(dimensions, options.blocks, options.loops, options.bytes);
}

void run(const CLI::App& command, Options& options) {
  const Family family = read_family(command, options);
  detail::Device device = detail::named_device(options.device);
  if (options.sms > 0) device.sms = options.sms;
  finish_fit_options(command, family, options.shapes, options);
  const std::vector<std::filesystem::path> paths(options.recordings.begin(),
                                                 options.recordings.end());
  for (const auto& inputs : {options.recordings, {options.shapes}})
    require_output(options.output, inputs);

  const std::vector<detail::GivenPart> parts =
      detail::read_given_parts(paths, family, options.given);
  for (const auto& [given, recording] : parts) {
    note(fmt::format("read {} timings of {} configs on {} shapes{}", recording.rows(),
                     recording.configs.size(), recording.trials.size(),
                     options.given.empty() ? "" : " with " + quote(to_string(given))));
  }
  if (!detail::descriptor_of(family).tile.empty() &&
      !detail::has_tile(family, parts.front().recording.configs.front())) {
    note("the configs have no tile sizes, such as block_m, so the model sees only the shape");
  }
  const Selector selector = [&] {
    ProgressBar bar;
    return detail::make_selector(detail::fit_and_cross_validate(
        parts, device, options,
        [&](std::size_t done, std::size_t fits) { bar.show("fitting", done, fits); }));
  }();
  save_and_describe(selector, options.output);
}

}  // namespace

void add_fit(CLI::App& app) {
  const auto [command, options] = add_command(
      app, "fit", "Fit a table to recordings; needs no GPU", run,
      {"fit data/h100/gemm.scatter.csv.gz --family gemm --device h100 -o gemm.json",
       "fit data/h100/gemm.anchors.csv.gz --family gemm --device h100 --model bilinear -o "
       "paper.json",
       "fit norm.csv --family custom --dimensions rows,width --blocks 'cdiv(rows, block_rows)' "
       "--loops 'cdiv(width, step)' --device a100 -o norm.json"});
  std::vector<std::string_view> families;
  for (const Family::Kind kind : detail::built_in_families())
    families.push_back(detail::family_name(kind));
  add_file(command, "recording", options.recordings, "CSV files of timings, gzipped or not")
      ->required();
  command
      .add_option("--family", options.family,
                  fmt::format("{} or custom", fmt::join(families, ", ")))
      ->required();
  command
      .add_option("--device", options.device,
                  "Where they were measured: a100, h20, h100, h200, b200, mi308x or mi355x")
      ->required();
  add_file(command, "-o,--output", options.output, "The table")->required();
  command
      .add_option("--given", options.given,
                  "Columns that are part of the problem and not chosen, such as a dtype")
      ->type_name("A,B")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_integer(command, "--sms", options.sms, 1, 100'000,
              "The SM count, if it is not the named device's");
  command.add_option("--dimensions", options.dimensions, "custom: the shape's columns, as A,B,...");
  command.add_option("--blocks", options.blocks, "custom: G, from dimensions and parameters");
  command.add_option("--loops", options.loops, "custom: L");
  command.add_option("--bytes", options.bytes,
                     "custom: the bytes that cross device memory (optional)");
  add_fit_options(command, options, options.shapes);
}

}  // namespace wavetune::cli
