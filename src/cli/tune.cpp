#include "base/fail.hpp"
#include "base/fingerprint.hpp"
#include "base/text.hpp"
#include "cli/fitting.hpp"
#include "cli/model_options.hpp"
#include "cli/progress_bar.hpp"
#include "cuda/isolation.hpp"
#include "family/shapes.hpp"
#include "measure/simulator/sim_measurer.hpp"
#include "ops/attention/launch.hpp"
#include "ops/attention/tunable.hpp"
#include "ops/built_in.hpp"
#include "select/prepared_table.hpp"
#include "store/cache_lock.hpp"
#include "store/files.hpp"
#include "store/table_file.hpp"
#include "tune/tuner.hpp"

namespace wavetune::cli {
namespace {

using detail::kSimulated;
using detail::quote;
using detail::reject;

/// The paper's plan measures every config on hundreds of large shapes.
constexpr double kBilinearBudgetS = 170;

bool simulated(const Arguments& arguments) {
  return arguments.text("--device").starts_with(kSimulated);
}

/// Attention's head size is the one asked for, else that of the model or of the listed shapes.
detail::BuiltIn chosen_kernel(const Arguments& arguments, Family::Kind kind,
                              const Workload& workload) {
  if (kind != Family::Kind::attention || simulated(arguments)) {
    refuse_options(arguments, {"--head-dim"}, "but for attention on a real GPU");
    return {kind};
  }
  const std::int64_t usual =
      workload.empty() ? 128 : workload.front().shape[detail::kHeadDimColumn];
  const std::int64_t head_dim = arguments.integer("--head-dim", usual, 1, INT32_MAX);
  detail::validate_head_dim(head_dim);
  return {kind, static_cast<int>(head_dim)};
}

void leave_out_unfit(Workload& workload, const detail::BuiltIn& kernel) {
  const std::size_t unfit = std::erase_if(
      workload, [&](const WeightedShape& entry) { return !kernel.takes(entry.shape); });
  if (unfit == 0) return;
  const std::string rule = kernel.kind == Family::Kind::attention
                               ? fmt::format("a head_dim of {}", kernel.head_dim)
                               : "N and K in multiples of 8, and at most 1024 experts";
  if (workload.empty()) reject("none of the shapes can be tuned: the kernel takes {}", rule);
  warn(fmt::format("left out {} shapes: the kernel takes {}", unfit, rule));
}

Workload model_workload(const Arguments& arguments, const Family& family) {
  Workload workload = detail::workload_of(read_model(arguments, "--hf-config"), family);
  if (workload.empty()) {
    reject("{} has no {} to tune", arguments.text("--hf-config"), detail::family_name(family.kind));
  }
  return workload;
}

TuneOptions read_options(const Arguments& arguments, const Family& family) {
  TuneOptions options;
  read_fit_options(arguments, family, options);
  if (options.model == Model::wave) {
    refuse_options(arguments, {"--intervals"}, "without --model bilinear");
  } else {
    refuse_options(arguments, {"--hf-config"}, "with --model bilinear");
  }
  if (arguments.has("--hf-config")) {
    std::ranges::copy(model_workload(arguments, family), std::back_inserter(options.workload));
  } else {
    refuse_options(arguments, {"--tp", "--ep", "--set"}, "without --hf-config");
  }
  options.budget_s =
      read_budget_s(arguments, options.model == Model::wave ? options.budget_s : kBilinearBudgetS);
  options.intervals = static_cast<int>(arguments.integer("--intervals", options.intervals, 1, 64));
  options.memory_limit_bytes = static_cast<std::int64_t>(
      std::min(arguments.quantity("--memory", static_cast<double>(options.memory_limit_bytes),
                                  {{"GiB", 0x1p30}, {"MiB", 0x1p20}, {"GB", 1e9}, {"MB", 1e6}}),
               0x1p50));
  options.kernel_timeout_s = read_seconds(arguments, "--kernel-timeout", options.kernel_timeout_s);
  options.compile_timeout_s =
      read_seconds(arguments, "--compile-timeout", options.compile_timeout_s);
  options.cold_weights = !arguments.has("--warm-weights");
  options.fresh = arguments.has("--fresh");
  if (family.kind != Family::Kind::grouped_gemm) {
    refuse_options(arguments, {"--skew"}, "but for grouped_gemm");
  } else if (arguments.has("--skew")) {
    const std::vector<double> skew = arguments.numbers("--skew");
    if (skew.size() != 1) reject("--skew takes one number");
    options.routing_skew = skew.front();
  }
  options.recording = arguments.text("--recording");
  options.seed = arguments.integer("--seed", 0, 0, INT32_MAX);
  detail::validate_options(options, family);
  return options;
}

CudaKernel built_in_kernel(const Arguments& arguments, const detail::BuiltIn& kernel,
                           detail::Device& device) {
  const std::string type = arguments.text("--dtype", "bf16");
  if (type != "bf16" && type != "fp16") reject("--dtype takes bf16 or fp16, not {}", quote(type));
  const std::string wanted =
      arguments.has("--device") ? detail::named_device(arguments.text("--device")).name : "";
  try {
    device = detail::peek_device();
  } catch (const Error& error) {
    detail::fail("{}; --device sim:h100 tunes on a simulated one", error.what());
  }
  if (!wanted.empty() && wanted != detail::short_name(device)) {
    reject("--device asks for {}, but this GPU is {}; leave the option out to tune for it", wanted,
           device.name);
  }
  return kernel.tunable(device, type == "bf16" ? DataType::bf16 : DataType::fp16);
}

void report_trouble(const detail::TuneOutcome& result) {
  constexpr std::size_t kShown = 10;
  std::size_t misfits = 0;
  std::size_t broken = 0;
  for (std::size_t i = 0; i < result.dropped.size(); ++i) {
    const DroppedConfig& dropped = result.dropped[i];
    if (result.failure_kinds[i] == detail::Failure::Kind::does_not_fit) {
      ++misfits;
    } else if (++broken <= kShown) {
      warn(fmt::format("dropped [{}]: {}", to_string(dropped.config), dropped.reason));
    }
  }
  if (broken > kShown) warn(fmt::format("dropped {} more configs", broken - kShown));
  if (misfits > 0) note(fmt::format("left out {} configs that do not fit this GPU", misfits));
  for (const std::string& warning : result.warnings) warn(warning);
}

void run(const Arguments& arguments) {
  const Family::Kind kind = detail::family_kind(arguments.text("family", "gemm"));
  if (!arguments.has("family") && !arguments.has("--hf-config")) {
    reject("say what to tune: gemm, grouped_gemm or attention (see wavetune tune --help)");
  }
  if (kind == Family::Kind::custom)
    reject("a custom kernel is tuned from C++ or Python; `wavetune fit` takes its recordings");
  const Family family = detail::built_in_family(kind);
  TuneOptions options = read_options(arguments, family);
  const detail::BuiltIn built_in = chosen_kernel(arguments, kind, options.workload);
  if (arguments.has("--output"))
    require_output(
        arguments.text("--output"),
        {arguments.text("--shapes"), arguments.text("--hf-config"), arguments.text("--recording")});
  if (arguments.has("--recording"))
    require_output(arguments.text("--recording"),
                   {arguments.text("--shapes"), arguments.text("--hf-config")});

  detail::Device device;
  std::optional<detail::SimMeasurer> simulator;
  CudaKernel kernel;
  if (simulated(arguments)) {
    const std::string name = arguments.text("--device");
    refuse_options(arguments, {"--dtype", "--warm-weights"}, "on a simulated device");
    device = simulator.emplace(family, name.substr(kSimulated.size()), options.memory_limit_bytes)
                 .subject()
                 .device;
  } else {
    leave_out_unfit(options.workload, built_in);
    kernel = built_in_kernel(arguments, built_in, device);
  }

  std::filesystem::path output = arguments.text("--output");
  if (!arguments.has("--output")) {
    output = detail::installed_table(built_in.name(), device);
    std::error_code reported_below;
    create_directories(output.parent_path(), reported_below);
    require_output(output, {});
  }

  // Ranks that start the same command together get one table: the first one's.
  const std::string job = detail::Fingerprint()
                              .add(chip_name(device))
                              .add(arguments.summary_without("--output"))
                              .text();
  const std::filesystem::path shared = "shared/" + job + ".json";
  const detail::CacheLock lock(job, [told = false]() mutable {
    if (!std::exchange(told, true)) note("waiting for another process that tunes the same");
  });
  if (const auto table = lock.waited() ? detail::read_cached(shared) : std::nullopt) {
    save_and_describe(Selector::from_json(*table), output);
    return;
  }
  std::error_code absent;
  remove(detail::cache_folder() / shared, absent);

  note(fmt::format("tuning {} on {} ({} SMs) for up to {:g} s", detail::family_name(kind),
                   device.name, device.sms, options.budget_s));
  const detail::TuneOutcome result = [&] {
    ProgressBar bar;
    options.progress = [&](const Progress& progress) { bar.show(progress); };
    if (simulator) return detail::run_tuner(*simulator, options);
    return detail::run_tuner(*detail::supervised_measurer(kernel, options, true), options);
  }();
  report_trouble(result);
  note(fmt::format("measured {} shapes in {:.1f} {}s{}", result.new_shapes, result.elapsed_s,
                   simulator ? "simulated " : "",
                   result.reused_shapes > 0
                       ? fmt::format(", on top of {} from earlier runs", result.reused_shapes)
                       : ""));
  detail::write_cached(shared, to_json(detail::table_of(result.selector)));
  save_and_describe(result.selector, output);
}

}  // namespace

Command tune_command() {
  return {
      "tune",
      "Profile a built-in kernel and write its table",
      with_model_options(with_fit_options({
          {"family", "FAMILY", "gemm (the default with --hf-config), grouped_gemm or attention"},
          {"--hf-config", "FILE", "Centre the plan on this Hugging Face model's layers"},
          {"-o,--output", "FILE", "The table (default: where the built-in kernel looks for it)"},
          {"--device", "NAME",
           "The GPU that must be present, such as h100; or sim:NAME for a simulated a100, h20, "
           "h100, h200, b200, mi308x or mi355x"},
          {"--budget", "TIME",
           "Such as 60s or 5m, compiling included (default 60s; bilinear 170s)"},
          {"--dtype", "TYPE", "bf16 (the default) or fp16; either table serves both"},
          {"--head-dim", "N", "attention: 64 or 128 (the default); each has a table of its own"},
          {"--skew", "S",
           "grouped_gemm: the deviation of the experts' log popularity (default: 0.1 to 1)"},
          {"--warm-weights", "", "Let weights stay in L2 between launches", Option::Count::flag},
          {"--memory", "SIZE", "The most GPU memory for test data (default 6GiB)"},
          {"--kernel-timeout", "TIME", "Drop a config if one launch takes longer (default 10s)"},
          {"--compile-timeout", "TIME", "Drop a config if it compiles for longer (default 120s)"},
          {"--fresh", "", "Forget earlier measurements instead of adding to them",
           Option::Count::flag},
          {"--recording", "FILE", "Also write the measurements, as .csv or .csv.gz"},
          {"--seed", "N", "Draw other shapes"},
          {"--intervals", "I", "bilinear: the grids sampled in each wave (default 3)"},
      })),
      {"tune gemm", "tune --hf-config config.json --tp 2",
       "tune gemm --budget 3m --shapes my_layers.csv -o gemm.json",
       "tune gemm --pin split_k=1 --max-configs 16 -o gemm.json",
       "tune attention --device sim:a100 -o attention.json"},
      run};
}

}  // namespace wavetune::cli
