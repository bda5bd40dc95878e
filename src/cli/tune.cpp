#include "cli/fitting.hpp"
#include "cli/model_options.hpp"
#include "cli/progress_bar.hpp"
#include "cuda/driver.hpp"
#include "ops/gemm/space.hpp"
#include "ops/gemm/tunable.hpp"
#include "select/engine.hpp"
#include "select/fail.hpp"
#include "select/shapes.hpp"
#include "select/text.hpp"
#include "sim/sim_measurer.hpp"
#include "store/cache_lock.hpp"
#include "store/files.hpp"
#include "store/fingerprint.hpp"
#include "store/table_file.hpp"
#include "tune/tuner.hpp"

namespace wavetune::cli {
namespace {

using detail::kSimulated;
using detail::quote;
using detail::reject;

/// The paper's plan measures every config on hundreds of large shapes.
constexpr double kBilinearBudgetS = 170;
constexpr std::int64_t kGemmAlignment = 8;

Workload model_workload(const Arguments& arguments, const Family& family) {
  Workload workload = detail::workload_of(read_model(arguments, "--hf-config"), family);
  if (family.kind == Family::Kind::gemm && !arguments.text("--device").starts_with(kSimulated)) {
    const std::size_t unfit = std::erase_if(workload, [](const WeightedShape& entry) {
      return entry.shape[1] % kGemmAlignment != 0 || entry.shape[2] % kGemmAlignment != 0;
    });
    if (unfit > 0) warn("left out the layers whose N or K is not a multiple of 8");
  }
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
  options.cold_weights = !arguments.has("--warm-weights");
  options.fresh = arguments.has("--fresh");
  options.recording = arguments.text("--recording");
  options.seed = arguments.integer("--seed", 0, 0, INT32_MAX);
  detail::validate_options(options, family);
  return options;
}

CudaKernel built_in_kernel(const Arguments& arguments, const Family& family,
                           detail::Device& device) {
  if (family.kind != Family::Kind::gemm) {
    reject(
        "there is no built-in {} kernel; use --device sim:h100, or `wavetune fit` on a recording",
        detail::family_name(family.kind));
  }
  const std::string type = arguments.text("--dtype", "bf16");
  if (type != "bf16" && type != "fp16") reject("--dtype takes bf16 or fp16, not {}", quote(type));
  const std::string wanted =
      arguments.has("--device") ? detail::named_device(arguments.text("--device")).name : "";
  try {
    device = detail::current_device();
  } catch (const Error& error) {
    detail::fail("{}; --device sim:h100 tunes on a simulated one", error.what());
  }
  if (!wanted.empty() && wanted != detail::short_name(device)) {
    reject("--device asks for {}, but this GPU is {}; leave the option out to tune for it", wanted,
           device.name);
  }
  return detail::tunable_gemm(device, type == "bf16" ? DataType::bf16 : DataType::fp16,
                              detail::gemm_space(device));
}

void report_trouble(const TuneResult& result) {
  constexpr std::size_t kShown = 10;
  std::size_t misfits = 0;
  std::size_t broken = 0;
  for (const DroppedConfig& dropped : result.dropped) {
    if (dropped.reason.starts_with("does not fit")) {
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
  if (const std::string name = arguments.text("--device"); name.starts_with(kSimulated)) {
    refuse_options(arguments, {"--dtype", "--warm-weights"}, "on a simulated device");
    device = simulator.emplace(family, name.substr(kSimulated.size()), options.memory_limit_bytes)
                 .subject()
                 .device;
  } else {
    kernel = built_in_kernel(arguments, family, device);
  }

  std::filesystem::path output = arguments.text("--output");
  if (!arguments.has("--output")) {
    output = detail::installed_table(kind, device);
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
  const TuneResult result = [&] {
    ProgressBar bar;
    options.progress = [&](const Progress& progress) { bar.show(progress); };
    return simulator ? detail::run_tuner(*simulator, options) : tune(kernel, options);
  }();
  report_trouble(result);
  note(fmt::format("measured {} shapes in {:.1f} {}s{}", result.new_shapes, result.elapsed_s,
                   simulator ? "simulated " : "",
                   result.reused_shapes > 0
                       ? fmt::format(", on top of {} from earlier runs", result.reused_shapes)
                       : ""));
  detail::write_cached(shared, to_json(detail::Engine::of(result.selector).table()));
  save_and_describe(result.selector, output);
}

}  // namespace

Command tune_command() {
  return {
      "tune",
      "Profile a built-in kernel and write its table",
      with_model_options(with_fit_options({
          {"family", "FAMILY",
           "gemm (the default with --hf-config); on a simulated device also grouped_gemm or "
           "attention"},
          {"--hf-config", "FILE", "Centre the plan on this Hugging Face model's layers"},
          {"-o,--output", "FILE", "The table (default: where wavetune::gemm looks for it)"},
          {"--device", "NAME",
           "The GPU that must be present, such as h100; or sim:NAME for a simulated a100, h20, "
           "h100, h200, b200, mi308x or mi355x"},
          {"--budget", "TIME",
           "Such as 60s or 5m, compiling included (default 60s; bilinear 170s)"},
          {"--dtype", "TYPE", "bf16 (the default) or fp16; either table serves both"},
          {"--warm-weights", "", "Let weights stay in L2 between launches", Option::Count::flag},
          {"--memory", "SIZE", "The most GPU memory for test data (default 6GiB)"},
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
