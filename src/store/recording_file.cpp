#include "store/recording_file.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "family/expression.hpp"
#include "family/shapes.hpp"
#include "select/table.hpp"
#include "store/encoding.hpp"
#include "store/files.hpp"
#include "store/result_columns.hpp"
#include "store/shape_file.hpp"

namespace wavetune::detail {
namespace {

/// Parameters that WaveTune reads itself, and so spells one way and takes only as integers.
constexpr std::array<std::string_view, 8> kKnownParameters{"block_m",   "block_n",   "block_k",
                                                           "split_k",   "cluster_m", "cluster_n",
                                                           "num_warps", "num_stages"};

constexpr std::array<std::pair<const char*, int Resources::*>, 3> kResourceColumns{{
    {"registers", &Resources::registers},
    {"shared_bytes", &Resources::shared_bytes},
    {"wave_blocks", &Resources::wave_blocks},
}};

constexpr std::array<std::pair<const char*, double>, 3> kLatencyColumns{
    {{"latency_us", 1}, {"latency_ms", 1e3}, {"latency_ns", 1e-3}}};

/// What Kernel Tuner writes beside the parameters. Its `time` is in ms, and may name a failure.
constexpr std::array<std::string_view, 9> kKernelTunerColumns{
    "time",          "times",          "compile_time", "verification_time", "benchmark_time",
    "strategy_time", "framework_time", "timestamp",    "__error__"};
constexpr std::array<std::string_view, 3> kKernelTunerFailures{
    "InvalidConfig", "CompilationFailedConfig", "RuntimeFailedConfig"};

/// Names that describe the problem. No kernel may choose them.
constexpr std::array<std::string_view, 5> kUsuallyGiven{"dtype", "causal", "window", "window_size",
                                                        "sliding_window"};
constexpr std::size_t kMostGivenParts = 256;

constexpr std::string_view kNotUtf8 =
    "is in a charset that the file does not name; save it as UTF-8";

struct ParameterColumn {
  std::size_t column;
  std::string name;
  bool integer_only;
};

ParameterColumn parameter_column(const Family& family, std::size_t column,
                                 const std::string& name) {
  for (const std::string* text : {&family.blocks, &family.loops, &family.bytes}) {
    const Expression expression(*text);
    for (const std::string& used : expression.names()) {
      if (lower_case(used) == lower_case(name)) return {column, used, true};
    }
  }
  const std::string plain = replace_all(lower_case(name), "block_size_", "block_");
  const bool known =
      std::ranges::count(kKnownParameters, plain) > 0 ||
      std::ranges::count(descriptor_of(family).tile, plain, &TileParameter::name) > 0;
  return {column, known ? plain : name, known};
}

class RecordingParser {
 public:
  RecordingParser(std::string bytes, const std::string& name, RecordingBuilder& builder,
                  std::span<const std::string> given)
      : builder_(builder),
        reader_(std::move(bytes), name, ShapeColumns::required(builder.family())),
        shape_(builder.family(), reader_) {
    for (const Config& config : builder.configs()) {
      known_values_.insert(config.entries().begin(), config.entries().end());
    }
    Columns shape;
    for (const std::string& title : given) {
      const std::optional<std::size_t> column = reader_.find_column(title);
      if (!column || shape_.holds(*column) || std::ranges::count(shape, *column) > 0) {
        reader_.reject_row(fmt::format(
            "{} is given, so it needs a column of its own, outside the shape", quote(title)));
      }
      shape.push_back(*column);
      given_.push_back({*column, title, false});
    }
    for (std::size_t column = 0; column < reader_.header().size(); ++column) {
      if (std::ranges::count(shape, column) > 0) continue;
      if (shape_.holds(column)) {
        shape.push_back(column);
      } else if (!reader_.header()[column].empty()) {
        classify(column);
      }
    }
    leave_out_results(shape, name);
    if (!latency_) reader_.reject_row("the header has no column latency_us (or latency_ms)");
    if (parameters_.empty()) reader_.reject_row("the header has no column for a config parameter");
    refuse_what_is_usually_given();
    parameters_.insert(parameters_.end(), given_.begin(), given_.end());
  }

  void parse() {
    while (reader_.next()) {
      const Shape& shape = shape_.read(reader_);
      builder_.add(shape, config(), latency_us());
    }
  }

 private:
  void classify(std::size_t column) {
    const std::string name = lower_case(reader_.header()[column]);
    for (const auto& [title, unit_us] : kLatencyColumns) {
      if (name != title) continue;
      if (latency_) reader_.reject_row("the header has two latency columns; keep one");
      latency_ = column;
      unit_us_ = unit_us;
      return;
    }
    for (const auto& [title, member] : kResourceColumns) {
      if (name != title) continue;
      resources_.emplace_back(column, member);
      return;
    }
    const std::string& title = reader_.header()[column];
    ParameterColumn parameter = parameter_column(builder_.family(), column, title);
    // A journal spells a parameter as the kernel does, which may not be our way.
    if (parameter.name != title && is_known(title)) parameter = {column, title, false};
    if (std::ranges::count(parameters_, parameter.name, &ParameterColumn::name) > 0) {
      reader_.reject_row(fmt::format("two columns both mean {}", parameter.name));
    }
    if (!is_utf8(parameter.name)) reader_.reject_cell(column, kNotUtf8);
    parameters_.push_back(std::move(parameter));
  }

  [[nodiscard]] bool is_known(const std::string& parameter) const {
    return !builder_.configs().empty() && builder_.configs().front().find(parameter) != nullptr;
  }

  /// We write nothing but parameters before the column wave_blocks.
  [[nodiscard]] bool is_ours(std::size_t column) const {
    return column < reader_.find_column("wave_blocks").value_or(0);
  }

  void refuse_what_is_usually_given() const {
    for (const auto& [column, name, integer_only] : parameters_) {
      if (integer_only || is_ours(column) ||
          std::ranges::count(kUsuallyGiven, lower_case(name)) == 0)
        continue;
      std::set<std::string> values;
      for (CsvReader ahead = reader_; values.size() < 2 && ahead.next_if_sound();)
        values.emplace(ahead.text(column));
      if (values.size() < 2) continue;
      reader_.reject_row(
          fmt::format("{} looks like a part of the problem, which no config can choose; name it "
                      "with --given, or rename the column if it is a parameter",
                      quote(name)));
    }
  }

  void leave_out_results(const Columns& shape, const std::string& file) {
    const bool kernel_tuner = reader_.find_column("benchmark_time").has_value();
    if (kernel_tuner && !latency_) {
      latency_ = reader_.find_column("time");
      unit_us_ = 1e3;
    }
    Columns sure, doubtful, results;
    for (const auto& [column, name, integer_only] : parameters_) {
      const bool named_result = (kernel_tuner || lower_case(name) == "timestamp") &&
                                std::ranges::count(kKernelTunerColumns, lower_case(name)) > 0;
      (integer_only || is_known(name) || is_ours(column) ? sure
       : named_result                                    ? results
                                                         : doubtful)
          .push_back(column);
    }
    std::ranges::copy(result_columns(reader_, shape, sure, doubtful), std::back_inserter(results));
    std::vector<std::string> names;
    std::erase_if(parameters_, [&](const ParameterColumn& parameter) {
      const bool is_result = std::ranges::count(results, parameter.column) > 0;
      if (is_result && parameter.column != latency_) names.push_back(quote(parameter.name));
      return is_result;
    });
    if (names.empty() || !latency_) return;
    log_warning(fmt::format("{}: left out {}, which cannot be part of a config", file,
                            fmt::join(names, ", ")));
  }

  /// The current row's config. Its cells are parsed only the first time that they are seen.
  std::size_t config() {
    std::string key;
    for (const ParameterColumn& parameter : parameters_)
      (key += reader_.text(parameter.column)) += '\0';
    for (const auto& resource : resources_) (key += reader_.text(resource.first)) += '\0';
    if (const auto seen = config_of_.find(key); seen != config_of_.end()) return seen->second;

    const Config config = parse_config();
    try {
      std::vector<Config> pair{config};
      if (!builder_.configs().empty()) pair.insert(pair.begin(), builder_.configs().front());
      validate_configs(builder_.family(), pair);
    } catch (const InputError& error) {
      reader_.reject_row(error.what());
    }
    const std::size_t index = builder_.add_config(config, parse_resources());
    if (index >= kMostConfigs) {
      reader_.reject_row(fmt::format(
          "there are more than {} configs, such as [{}]; remove the columns that are no parameters",
          kMostConfigs, to_string(config)));
    }
    config_of_.emplace(std::move(key), index);
    return index;
  }

  [[nodiscard]] Config parse_config() const {
    Config config;
    for (const ParameterColumn& parameter : parameters_) {
      const std::string text(reader_.text(parameter.column));
      if (!known_values_.contains({parameter.name, text}) &&
          (parameter.integer_only || reader_.try_integer(parameter.column))) {
        config.set(parameter.name, reader_.integer(parameter.column));
      } else {
        if (!is_utf8(text)) reader_.reject_cell(parameter.column, kNotUtf8);
        config.set(parameter.name, text);
      }
    }
    return config;
  }

  [[nodiscard]] Resources parse_resources() const {
    Resources resources;
    for (const auto& [column, member] : resources_) {
      const std::int64_t value = reader_.text(column).empty() ? 0 : reader_.integer(column);
      if (value < 0 || value > 1 << 30) reader_.reject_cell(column, "must be from 0 to 2^30");
      resources.*member = static_cast<int>(value);
    }
    return resources;
  }

  [[nodiscard]] double latency_us() const {
    constexpr double kFailed = std::numeric_limits<double>::infinity();
    const std::size_t column = latency_.value();
    const std::string_view text = reader_.text(column);
    if (text.empty() || std::ranges::count(kKernelTunerFailures, text) > 0) return kFailed;
    const double value = reader_.number(column) * unit_us_;
    if (std::isnan(value) || value == kFailed) return kFailed;
    if (value < 1e-3 || value > 1e10) {
      reader_.reject_cell(column,
                          "must be from 1 ns to 10,000 s, or empty, inf or nan if it failed");
    }
    return value;
  }

  RecordingBuilder& builder_;
  CsvReader reader_;
  ShapeColumns shape_;
  /// The given columns come last among them, and are parted from the configs afterwards.
  std::vector<ParameterColumn> parameters_;
  std::vector<ParameterColumn> given_;
  std::vector<std::pair<std::size_t, int Resources::*>> resources_;
  std::optional<std::size_t> latency_;
  double unit_us_ = 1;
  std::unordered_map<std::string, std::size_t> config_of_;
  /// Of the configs from before this file. Text among them stays text, even if it is all digits.
  std::set<Config::Entry> known_values_;
};

}  // namespace

void parse_recording(std::string bytes, const std::string& name, RecordingBuilder& builder) {
  RecordingParser(std::move(bytes), name, builder, {}).parse();
}

std::string parameter_name(const Family& family, const std::string& name) {
  return parameter_column(family, 0, name).name;
}

Recording read_recordings(std::span<const std::filesystem::path> paths, const Family& family) {
  return std::move(read_given_parts(paths, family, {}).front().recording);
}

std::vector<GivenPart> read_given_parts(std::span<const std::filesystem::path> paths,
                                        const Family& family, std::span<const std::string> given) {
  RecordingBuilder builder(family);
  for (const std::filesystem::path& path : paths) {
    RecordingParser(read_file(path), path.string(), builder, given).parse();
  }
  if (builder.shape_count() == 0) {
    reject("{} has no rows", paths.empty() ? "the recording" : paths.front().string());
  }
  std::vector<GivenPart> parts = split_by_given(builder.build(), given);
  if (parts.size() > kMostGivenParts) {
    reject(
        "the given columns have {} combinations of values, and {} are the most; a size belongs "
        "among the dimensions of a custom family",
        parts.size(), kMostGivenParts);
  }
  return parts;
}

std::string recording_header(const Family& family, const Config& any_config) {
  std::vector<std::string> cells = shape_columns(family);
  append_names(cells, any_config);
  for (const auto& resource : kResourceColumns) cells.emplace_back(resource.first);
  cells.emplace_back("latency_us");
  return csv_row(cells);
}

std::string recording_row(const Family& family, const Shape& shape, const Config& config,
                          const Config& any_config, const Resources& resources, double latency_us) {
  std::vector<std::string> cells = shape_cells(family, shape);
  append_values(cells, config, any_config);
  for (const auto& resource : kResourceColumns) {
    const int value = resources.*resource.second;
    cells.push_back(value > 0 ? std::to_string(value) : "");
  }
  cells.push_back(fmt::format("{}", static_cast<float>(latency_us)));
  return csv_row(cells);
}

std::string to_csv(const Recording& recording) {
  const Config& any_config = recording.configs.front();
  std::string text = recording_header(recording.family, any_config);
  for (const Trial& trial : recording.trials) {
    for (const Timing& timing : trial.timings) {
      text += recording_row(recording.family, trial.shape, recording.configs[timing.config],
                            any_config, recording.resources[timing.config], timing.latency_us);
    }
  }
  return text;
}

}  // namespace wavetune::detail
