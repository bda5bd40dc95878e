#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace wavetune {

/// One setting of a kernel's parameters, by name: `Config{{"block_m", 128}, {"num_stages", 4}}`.
class Config {
 public:
  using Value = std::variant<std::int64_t, std::string>;
  using Entry = std::pair<std::string, Value>;

  Config() = default;
  Config(std::initializer_list<Entry> entries);

  /// Adds the parameter, or replaces its value.
  void set(std::string_view name, Value value);

  /// The value, or null when there is no such parameter.
  [[nodiscard]] const Value* find(std::string_view name) const noexcept;
  /// An integer parameter. Throws InputError when it is missing or is text.
  [[nodiscard]] std::int64_t at(std::string_view name) const;
  /// As `at`, but `fallback` when the parameter is missing.
  [[nodiscard]] std::int64_t value_or(std::string_view name, std::int64_t fallback) const;

  /// In the order in which they were set.
  [[nodiscard]] const std::vector<Entry>& entries() const noexcept { return entries_; }

  /// Ignores the order of parameters.
  bool operator==(const Config& other) const;

 private:
  std::vector<Entry> entries_;
};

std::string to_string(const Config::Value& value);
/// "block_m=128 num_stages=4".
std::string to_string(const Config& config);

}  // namespace wavetune
