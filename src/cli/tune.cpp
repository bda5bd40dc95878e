#include <fmt/ranges.h>

#include "base/fingerprint.hpp"
#include "cli/fitting.hpp"
#include "cli/model_options.hpp"
#include "cli/progress_bar.hpp"
#include "cuda/compiler.hpp"
#include "cuda/cuda_measurer.hpp"
#include "cuda/isolation.hpp"
#include "family/shapes.hpp"
#include "measure/simulator/sim_measurer.hpp"
#include "ops/tables.hpp"
#include "select/prepared_table.hpp"
#include "store/cache_lock.hpp"
#include "store/files.hpp"
#include "store/table_file.hpp"
#include "tune/tuner.hpp"

namespace wavetune::cli {
namespace {

using detail::kSimulated;

struct Options : TuneOptions {
  std::string name = "gemm";
  std::string output, device, dtype, shapes;
  ModelOptions hf;
  std::vector<double> skew;
  /// Every op's traits, with the values of those that were given.
  std::map<std::string, std::int64_t> traits;

  [[nodiscard]] bool simulated() const { return device.starts_with(kSimulated); }
};

std::string flag_of(const std::string& trait) {
  return "--" + detail::replace_all(trait, "_", "-");
}

std::string op_names() {
  std::vector<std::string> names;
  for (const detail::Op* op : detail::all_ops(true)) names.push_back(op->name);
  return fmt::to_string(fmt::join(names, ", "));
}

/// A family that no op runs can still be tuned on the simulator.
Family family_of(const detail::Op* op, const Options& options) {
  if (op != nullptr && op->family == nullptr) reject("{} has nothing to tune", op->name);
  if (op != nullptr) return detail::built_in_family(op->family(op->target({}).traits).kind);
  if (options.name == "custom")
    reject("a custom kernel is tuned from C++ or Python; `wavetune fit` takes its recordings");
  if (!options.simulated())
    reject("unknown family or op {}; choose from {}", quote(options.name), op_names());
  return detail::built_in_family(detail::family_kind(options.name));
}

void finish_options(const CLI::App& command, const Family& family, Options& options) {
  finish_fit_options(command, family, options.shapes, options);
  if (options.model == Model::wave) {
    refuse_options(command, {"--intervals"}, "without --model bilinear");
  } else {
    refuse_options(command, {"--hf-config"}, "with --model bilinear");
  }
  if (command.count("--hf-config") > 0) {
    detail::ModelShapes model = options.hf.read().shapes;
    if (!options.simulated()) {
      if (command.count("--dtype") == 0 && detail::has_fp8(model, family)) {
        options.dtype = detail::kFp8;
        note("tuning for the model's FP8 layers; --dtype bf16 tunes for the others");
      }
      detail::keep_format(model, family, options.dtype == detail::kFp8);
    }
    const Workload layers = detail::workload_of(model, family);
    if (layers.empty()) reject("{} has no {} to tune", options.hf.config, options.name);
    options.workload.insert(options.workload.end(), layers.begin(), layers.end());
  } else {
    refuse_options(command, {"--tp", "--ep", "--set", "--python", "--fields-only"},
                   "without --hf-config");
  }
  if (detail::descriptor_of(family).list_column.empty())
    refuse_options(command, {"--skew"}, "without experts");
  if (options.skew.size() > 1) reject("--skew takes one number");
  if (!options.skew.empty()) options.routing_skew = options.skew.front();
  options.cold_weights = command.count("--warm-weights") == 0;
  detail::validate_options(options, family);
  if (command.count("--output") > 0)
    require_output(options.output, {options.shapes, options.hf.config, options.recording});
  if (command.count("--recording") > 0)
    require_output(options.recording, {options.shapes, options.hf.config});
}

/// A trait that is also a dimension is, unless it is given, that of the model or the listed shapes.
detail::Target target_of(const CLI::App& command, const detail::Op& op, const Family& family,
                         const Options& options) {
  Config traits;
  for (const auto& [name, value] : options.traits) {
    if (std::ranges::count(op.traits, name, &detail::Trait::name) == 0)
      refuse_options(command, {flag_of(name)}, "for " + op.name);
    const auto dimension = std::ranges::find(family.dimensions, name, &Dimension::name);
    if (command.count(flag_of(name)) > 0) {
      traits.set(name, value);
    } else if (dimension != family.dimensions.end() && !options.workload.empty()) {
      traits.set(
          name, detail::point_of(family,
                                 options.workload[0].shape)[dimension - family.dimensions.begin()]);
    }
  }
  // Bad input is named before the GPU is looked for, so for now any Hopper will do.
  detail::Target target = op.target(detail::named_device("h100"), traits);
  if (command.count("--dtype") == 0 && options.dtype.empty()) return target;
  const auto* const type =
      std::ranges::find(detail::kDataTypes, options.dtype, &detail::DataTypeTraits::name);
  if (type == detail::kDataTypes.end())
    reject("--dtype takes a type such as bf16 or fp16, not {}", quote(options.dtype));
  target.type = op.types[op.type_index(static_cast<DataType>(type - detail::kDataTypes.begin()))];
  return target;
}

void leave_out_unfit(Workload& workload, const CudaKernel& kernel) {
  std::string reason;
  const std::size_t unfit = std::erase_if(workload, [&](const WeightedShape& entry) {
    try {
      kernel.buffers(entry.shape);
      return false;
    } catch (const InputError& error) {
      reason = error.what();
      return true;
    }
  });
  if (unfit == 0) return;
  if (workload.empty()) reject("none of the shapes can be tuned: {}", reason);
  warn(fmt::format("left out {} shapes that the kernel does not take: {}", unfit, reason));
}

detail::Device find_gpu(const std::string& name) {
  const std::string wanted = name.empty() ? "" : detail::named_device(name).name;
  detail::Device device;
  try {
    device = detail::peek_device();
  } catch (const Error& error) {
    detail::fail("{}; --device sim:h100 tunes on a simulated one", error.what());
  }
  if (!wanted.empty() && wanted != detail::short_name(device)) {
    reject("--device asks for {}, but this GPU is {}; leave the option out to tune for it", wanted,
           device.name);
  }
  return device;
}

/// The same for runs that would make the same table. Inputs count by what they hold, and the
/// recording by where it goes, as a run that waits writes none.
std::string job_of(const CLI::App& command, const Options& options, const detail::Device& device,
                   const CudaKernel& kernel) {
  detail::Fingerprint job;
  job.add(chip_name(device));
  if (!options.simulated())
    job.add(detail::kernel_fingerprint(kernel)).add(detail::compiler_of(false));
  if (options.prior) job.add(to_json(detail::table_of(*options.prior)));
  if (!options.recording.empty()) job.add(absolute(options.recording).string());
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_name() != "--output") job.add(fmt::format("{}", option->results()));
  }
  for (const auto& [shape, weight] : options.workload) job.add(fmt::format("{} {}", shape, weight));
  return job.text();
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

void run(const CLI::App& command, Options& options) {
  if (command.count("op") == 0 && command.count("--hf-config") == 0) {
    reject("say what to tune: {} (see wavetune tune --help)", op_names());
  }
  const detail::Op* const op = detail::find_op(options.name);
  const Family family = family_of(op, options);
  finish_options(command, family, options);

  detail::Target target;
  std::optional<detail::SimMeasurer> simulator;
  CudaKernel kernel;
  if (options.simulated()) {
    refuse_options(command, {"--dtype", "--warm-weights"}, "on a simulated device");
    for (const auto& trait : options.traits)
      refuse_options(command, {flag_of(trait.first)}, "on a simulated device");
    simulator.emplace(family, options.device.substr(kSimulated.size()), options.memory_limit_bytes);
    target.device = simulator->subject().device;
  } else {
    target = target_of(command, *op, family, options);
    leave_out_unfit(options.workload, op->harness(target));
    target.device = find_gpu(options.device);
    kernel = op->tunable(target);
  }
  const detail::Device& device = target.device;

  std::filesystem::path output = options.output;
  if (command.count("--output") == 0) {
    output = detail::installed_table(simulator ? options.name : table_name(*op, target), device);
    std::error_code reported_below;
    create_directories(output.parent_path(), reported_below);
    require_output(output, {});
  }

  // Ranks that start the same command together get one table: the first one's.
  const std::string job = job_of(command, options, device, kernel);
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

  note(fmt::format("tuning {} on {} ({} SMs) for up to {:g} s", options.name, device.name,
                   device.sms, options.budget_s));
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
  detail::Table table = detail::table_of(result.selector);
  if (!simulator) table.op = op_key(*op, target);
  detail::write_cached(shared, to_json(table));
  save_and_describe(detail::make_selector(std::move(table)), output);
}

void add_traits(CLI::App& command, Options& options) {
  std::map<std::string, std::vector<std::string>> helps;
  for (const detail::Op* op : detail::all_ops(true)) {
    for (const auto& [name, values, own_table] : op->traits) {
      if (own_table)
        helps[name].push_back(fmt::format("{}: {}", op->name, fmt::join(values, ", ")));
    }
  }
  for (const auto& [name, help] : helps) {
    add_integer(
        command, flag_of(name), options.traits[name], 0, INT32_MAX,
        fmt::format("{} (default: the first); each has a table of its own", fmt::join(help, "; ")));
  }
}

}  // namespace

void add_tune(CLI::App& app) {
  const auto [command, options] =
      add_command(app, "tune", "Profile a built-in kernel and write its table", run,
                  {"tune gemm", "tune --hf-config config.json --tp 2",
                   "tune gemm --budget 3m --shapes my_layers.csv -o gemm.json",
                   "tune gemm --pin split_k=1 --max-configs 16 -o gemm.json",
                   "tune attention --device sim:a100 -o attention.json"});
  command.add_option("op", options.name, op_names() + " (default with --hf-config: gemm)");
  add_file(command, "--hf-config", options.hf.config,
           "Centre the plan on this Hugging Face model's layers");
  add_file(command, "-o,--output", options.output,
           "The table (default: where the built-in kernel looks for it)");
  command.add_option("--device", options.device,
                     "The GPU that must be present, such as h100; or sim:NAME for a simulated "
                     "a100, h20, h100, h200, b200, mi308x or mi355x");
  add_seconds(command, "--budget", options.budget_s,
              "Such as 60s or 5m, compiling included (default 60s)");
  command.add_option("--dtype", options.dtype,
                     "bf16 (the default) or fp16, which share a table, or fp8");
  add_traits(command, options);
  add_numbers(command, "--skew", options.skew,
              "grouped_gemm: the deviation of the experts' log popularity (default: 0.1 to 1)")
      ->type_name("S");
  command.add_flag("--warm-weights")->description("Let weights stay in L2 between launches");
  add_bytes(command, "--memory", options.memory_limit_bytes,
            "The most GPU memory for test data (default 6GiB)");
  add_seconds(command, "--kernel-timeout", options.kernel_timeout_s,
              "Drop a config if one launch takes longer (default 10s)");
  add_seconds(command, "--compile-timeout", options.compile_timeout_s,
              "Drop a config if it compiles for longer (default 120s)");
  command.add_flag("--fresh", options.fresh,
                   "Forget earlier measurements instead of adding to them");
  add_file(command, "--recording", options.recording,
           "Also write the measurements, as .csv or .csv.gz");
  add_integer(command, "--seed", options.seed, 0, INT32_MAX, "Draw other shapes");
  add_integer(command, "--intervals", options.intervals, 1, 64,
              "bilinear: the grids sampled in each wave (default 3)");
  add_fit_options(command, options, options.shapes);
  options.hf.add_to(command);
}

}  // namespace wavetune::cli
