// How a command describes itself. Only main.cpp knows the option parser.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace wavetune::cli {

struct Option {
  enum class Count { flag, one, many };

  /// "--name" or "-n,--name"; a name without dashes is positional.
  std::string names;
  /// What the value is called in the help.
  std::string value;
  std::string help;
  Count count = Count::one;
  bool required = false;
};

/// What the user gave, by an option's long name. The typed readers throw InputError.
class Arguments {
 public:
  explicit Arguments(std::map<std::string, std::vector<std::string>> values)
      : values_(std::move(values)) {}

  [[nodiscard]] bool has(const std::string& name) const { return !all(name).empty(); }
  [[nodiscard]] const std::vector<std::string>& all(const std::string& name) const {
    return values_.at(name);
  }
  [[nodiscard]] std::string text(const std::string& name, const std::string& fallback = {}) const;
  [[nodiscard]] std::int64_t integer(const std::string& name, std::int64_t fallback,
                                     std::int64_t least, std::int64_t most) const;
  /// A list with commas between.
  [[nodiscard]] std::vector<double> numbers(const std::string& name) const;
  /// A number with a unit, in the units' common measure. A bare number has the first unit.
  [[nodiscard]] double quantity(const std::string& name, double fallback,
                                const std::vector<std::pair<std::string, double>>& units) const;

  /// All the rest, as text.
  [[nodiscard]] std::string summary_without(const std::string& name) const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  std::vector<std::string> examples;
  void (*run)(const Arguments&);
};

Command tune_command();
Command fit_command();
Command select_command();
Command explain_command();
Command evaluate_command();
Command configs_command();
Command export_command();
Command report_command();
Command simulate_command();
Command shapes_command();
Command check_command();
Command moe_command();

inline Option table_option() {
  return {"table", "FILE", "A table from `tune` or `fit`", Option::Count::one, true};
}

/// Splits NAME=VALUE. `what` names the argument in the error.
std::pair<std::string, std::string> split_assignment(const std::string& text,
                                                     const std::string& what);

/// Throws InputError now if `output` cannot be written, or is one of the inputs.
void require_output(const std::string& output, const std::vector<std::string>& inputs);

/// To standard error.
void note(const std::string& message);
void warn(const std::string& message);

/// Rows as aligned columns.
std::string aligned(const std::vector<std::vector<std::string>>& rows);

}  // namespace wavetune::cli
