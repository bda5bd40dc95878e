#include "wavetune/config.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace wavetune {

Config::Config(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

void Config::set(std::string_view name, Value value) {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  if (entry == entries_.end()) {
    entries_.emplace_back(name, std::move(value));
  } else {
    entry->second = std::move(value);
  }
}

const Config::Value* Config::find(std::string_view name) const noexcept {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  return entry == entries_.end() ? nullptr : &entry->second;
}

std::int64_t Config::at(std::string_view name) const {
  const Value* value = find(name);
  if (value == nullptr) {
    detail::reject("the config [{}] has no parameter {}", to_string(*this), detail::quote(name));
  }
  if (const auto* number = std::get_if<std::int64_t>(value)) return *number;
  detail::reject("the parameter {} must be an integer, not {}", detail::quote(name),
                 detail::quote(to_string(*value)));
}

std::int64_t Config::value_or(std::string_view name, std::int64_t fallback) const {
  return find(name) == nullptr ? fallback : at(name);
}

bool Config::operator==(const Config& other) const {
  return std::ranges::is_permutation(entries_, other.entries_);
}

std::string to_string(const Config::Value& value) {
  const auto* number = std::get_if<std::int64_t>(&value);
  return number != nullptr ? std::to_string(*number) : std::get<std::string>(value);
}

std::string to_string(const Config& config) {
  std::string text;
  for (const auto& [name, value] : config.entries()) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, to_string(value));
  }
  return text;
}

}  // namespace wavetune
