// The fields of a Hugging Face config.json.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace wavetune::detail {

/// Those of the language model: `text_config` and the like override the top level. A field that is
/// null counts as missing. Every reader takes the spellings of one field, the usual one first, and
/// throws InputError if its value is of the wrong kind.
class Fields {
 public:
  using Names = std::initializer_list<const char*>;
  using Settings = std::map<std::string, std::string>;

  /// `settings` supply or replace fields; a value is JSON, or else plain text.
  Fields(std::string json, const Settings& settings);

  /// From 0 to 2^24; true and false are 1 and 0.
  std::optional<std::int64_t> number(Names names);
  /// The same, but 0 if it is missing.
  std::int64_t number_or_zero(Names names) { return number(names).value_or(0); }
  /// Above 0. Throws InputError that says how to supply it.
  std::int64_t require(Names names, const char* meaning);
  /// In lower case; empty if it is missing.
  std::string text(Names names);
  /// A list's items as text. Nothing if the field is not a list.
  std::optional<std::vector<std::string>> list(Names names);

  /// Gives a field a value if it has none. Returns whether it had none.
  bool supply(const std::string& name, std::int64_t value);

  /// Those that nothing asked for, and that are not 0, false or empty.
  [[nodiscard]] std::vector<std::string> unread() const;

  [[nodiscard]] const nlohmann::json::object_t& all() const { return values_; }
  /// Those that `settings` gave.
  [[nodiscard]] const nlohmann::json::object_t& settings() const { return settings_; }

 private:
  const nlohmann::json::object_t::value_type* find(Names names);

  nlohmann::json::object_t values_;
  nlohmann::json::object_t settings_;
  std::set<std::string> read_;
};

}  // namespace wavetune::detail
