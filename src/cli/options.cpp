#include "cli/options.hpp"

#include <fmt/ranges.h>

#include <cmath>

namespace wavetune::cli {
namespace {

/// In the units' common measure. A bare number has the first unit.
double quantity(const std::string& name, const std::string& text,
                const std::vector<std::pair<std::string, double>>& units) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto value = detail::parse_number(text.substr(0, digits));
  const std::string suffix = detail::lower_case(detail::trim(text.substr(digits)));
  std::vector<std::string> names;
  for (const auto& [unit, size] : units) {
    if (value && *value > 0 && (suffix.empty() || suffix == detail::lower_case(unit)))
      return *value * size;
    names.push_back(unit);
  }
  reject("{} takes a number above 0 with one of the units {}, not {}", name, fmt::join(names, ", "),
         quote(text));
}

}  // namespace

std::string examples_text(const std::vector<std::string>& examples) {
  return fmt::format("Examples:\n  wavetune {}", fmt::join(examples, "\n  wavetune "));
}

CLI::Option* add_table(CLI::App& command, std::string& path) {
  return add_file(command, "table", path, "A table from `tune` or `fit`")->required();
}

Config::Value config_value(const std::string& text) {
  const auto number = detail::parse_integer(text);
  return number ? Config::Value(*number) : Config::Value(text);
}

CLI::Option* add_values(CLI::App& command, const std::string& option, Config& values,
                        const std::string& help) {
  const auto read = [option, &values](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const auto [name, value] = split_assignment(text, option);
      if (values.find(name) != nullptr) reject("{} names {} twice", option, quote(name));
      values.set(name, config_value(value));
    }
  };
  return command.add_option_function<std::vector<std::string>>(option, read, help)
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

CLI::Option* add_numbers(CLI::App& command, const std::string& name, std::vector<double>& values,
                         const std::string& help) {
  const auto read = [name, &values](const std::string& text) {
    values.clear();
    for (const std::string_view part : detail::split(text, ',')) {
      const auto value = detail::parse_number(detail::trim(part));
      if (!value || !std::isfinite(*value))
        reject("{} takes numbers with commas between, not {}", name, quote(text));
      values.push_back(*value);
    }
  };
  return command.add_option_function<std::string>(name, read, help)->type_name("N,N,...");
}

CLI::Option* add_seconds(CLI::App& command, const std::string& name, double& seconds,
                         const std::string& help) {
  const auto read = [name, &seconds](const std::string& text) {
    seconds = quantity(name, text, {{"s", 1}, {"ms", 1e-3}, {"m", 60}, {"min", 60}, {"h", 3600}});
  };
  return command.add_option_function<std::string>(name, read, help)->type_name("TIME");
}

CLI::Option* add_bytes(CLI::App& command, const std::string& name, std::int64_t& bytes,
                       const std::string& help) {
  const auto read = [name, &bytes](const std::string& text) {
    const double size =
        quantity(name, text, {{"GiB", 0x1p30}, {"MiB", 0x1p20}, {"GB", 1e9}, {"MB", 1e6}});
    bytes = static_cast<std::int64_t>(std::min(size, 0x1p50));
  };
  return command.add_option_function<std::string>(name, read, help)->type_name("SIZE");
}

void refuse_options(const CLI::App& command, std::initializer_list<std::string> names,
                    const std::string& where) {
  for (const std::string& name : names) {
    if (command.count(name) > 0) reject("{} has no meaning {}", name, where);
  }
}

}  // namespace wavetune::cli
