#include "hf_config/fields.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "store/json.hpp"

namespace wavetune::detail {
namespace {

using Json = nlohmann::json;

/// Far above any real size, and so small that the product of two or three fits.
constexpr std::int64_t kLargestField = 1 << 24;

std::string as_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Json setting_value(const std::string& text) {
  try {
    return parse_json(text);
  } catch (const InputError&) {
    return text;
  }
}

/// The objects that hold the language model's fields, the outermost first.
std::vector<const Json*> scopes_of(const Json& config) {
  std::vector<const Json*> scopes{&config};
  for (std::size_t i = 0; i < scopes.size(); ++i) {
    for (const char* name : {"thinker_config", "llm_config", "language_config", "text_config",
                             "attn_config", "ffn_config"}) {
      const auto inner = scopes[i]->find(name);
      if (inner != scopes[i]->end() && inner->is_object()) scopes.push_back(&*inner);
    }
  }
  return scopes;
}

}  // namespace

Fields::Fields(std::string json, const Settings& settings) {
  const Json config = parse_json(std::move(json));
  if (!config.is_object()) reject("it is not a JSON object");
  const auto set = [&](const std::string& name, const Json& value) {
    if (value.is_boolean()) {
      values_[name] = value.get<bool>() ? 1 : 0;
    } else if (value.is_array()) {
      std::vector<std::string> items;
      for (const Json& item : value) items.push_back(lower_case(as_text(item)));
      values_[name] = std::move(items);
    } else if (const auto number = value.is_number() ? parse_integer(value.dump()) : std::nullopt) {
      values_[name] = *number;
    } else if (value.is_null()) {
      values_.erase(name);
    } else if (value.is_object()) {
      values_[name] = value.contains("name") ? as_text(value["name"])
                      : value.empty()        ? ""
                                             : "{...}";
    } else {
      values_[name] = as_text(value);
    }
  };
  for (const Json* scope : scopes_of(config)) {
    for (const auto& item : scope->items()) set(item.key(), item.value());
  }
  for (const auto& [name, text] : settings) set(name, setting_value(text));
}

const std::pair<const std::string, Fields::Value>* Fields::find(Names names) {
  read_.insert(names.begin(), names.end());
  for (const char* name : names) {
    if (const auto found = values_.find(name); found != values_.end()) return &*found;
  }
  return nullptr;
}

std::optional<std::int64_t> Fields::number(Names names) {
  const auto* field = find(names);
  if (field == nullptr) return std::nullopt;
  std::optional<std::int64_t> value;
  if (const auto* whole = std::get_if<std::int64_t>(&field->second)) value = *whole;
  // Some configs repeat one value for every layer.
  if (const auto* items = std::get_if<std::vector<std::string>>(&field->second)) {
    if (std::set(items->begin(), items->end()).size() == 1) value = parse_integer(items->front());
  }
  if (!value || *value < 0 || *value > kLargestField) {
    reject("{0} must be one whole number from 0 to 2^24; give it with --set {0}=N", field->first);
  }
  return value;
}

std::int64_t Fields::require(Names names, const char* meaning) {
  const std::int64_t value = number(names).value_or(0);
  if (value == 0) reject("it does not give {}; supply it with --set {}=N", meaning, *names.begin());
  return value;
}

std::string Fields::text(Names names) {
  const auto* field = find(names);
  const auto* text = field == nullptr ? nullptr : std::get_if<std::string>(&field->second);
  return text == nullptr ? "" : lower_case(*text);
}

std::optional<std::vector<std::string>> Fields::list(Names names) {
  const auto* field = find(names);
  const auto* items =
      field == nullptr ? nullptr : std::get_if<std::vector<std::string>>(&field->second);
  return items == nullptr ? std::nullopt : std::optional(*items);
}

bool Fields::supply(const std::string& name, std::int64_t value) {
  return values_.emplace(name, value).second;
}

std::vector<std::string> Fields::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : values_) {
    const bool blank =
        value == Value(0) || value == Value("") || value == Value(std::vector<std::string>{});
    if (!read_.contains(name) && !blank) names.push_back(name);
  }
  return names;
}

}  // namespace wavetune::detail
