#include "hf_config/fields.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "store/json.hpp"

namespace wavetune::detail {
namespace {

using Json = nlohmann::json;

/// Far above any real size, and so small that the product of two or three fits.
constexpr std::int64_t kLargestField = 1 << 24;

/// In lower case. An object that has a name, as an activation may, stands for that.
std::string as_text(const Json& value) {
  const Json& shown = value.contains("name") ? value["name"] : value;
  return lower_case(shown.is_string() ? shown.get<std::string>() : shown.dump());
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
  for (const Json* scope : scopes_of(config)) {
    for (const auto& item : scope->items()) values_[item.key()] = item.value();
  }
  for (const auto& [name, text] : settings) values_[name] = settings_[name] = setting_value(text);
  std::erase_if(values_, [](const auto& field) { return field.second.is_null(); });
}

const Json::object_t::value_type* Fields::find(Names names) {
  read_.insert(names.begin(), names.end());
  for (const char* name : names) {
    if (const auto found = values_.find(name); found != values_.end()) return &*found;
  }
  return nullptr;
}

std::optional<std::int64_t> Fields::number(Names names) {
  const auto* field = find(names);
  if (field == nullptr) return std::nullopt;
  const auto& [name, given] = *field;
  // Some configs repeat one value for every layer.
  const bool repeats = given.is_array() && std::set<Json>(given.begin(), given.end()).size() == 1;
  const Json& one = repeats ? given.front() : given;
  if (one.is_boolean()) return one.get<bool>() ? 1 : 0;
  const auto value = parse_integer(one.dump());
  if (!value || *value < 0 || *value > kLargestField) {
    reject("{0} must be one whole number from 0 to 2^24; give it with --set {0}=N", name);
  }
  return value;
}

std::int64_t Fields::require(Names names, const char* meaning) {
  const std::int64_t value = number_or_zero(names);
  if (value == 0) reject("it does not give {}; supply it with --set {}=N", meaning, *names.begin());
  return value;
}

std::string Fields::text(Names names) {
  const auto* field = find(names);
  const bool is_text = field != nullptr && !field->second.is_array() &&
                       !field->second.is_boolean() && !field->second.is_number_integer();
  return is_text ? as_text(field->second) : "";
}

std::optional<std::vector<std::string>> Fields::list(Names names) {
  const auto* field = find(names);
  if (field == nullptr || !field->second.is_array()) return std::nullopt;
  std::vector<std::string> items;
  for (const Json& item : field->second) items.push_back(as_text(item));
  return items;
}

bool Fields::supply(const std::string& name, std::int64_t value) {
  return values_.emplace(name, value).second;
}

std::vector<std::string> Fields::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : values_) {
    const bool blank = value == 0 || value == false || value == Json("") || value.empty();
    if (!read_.contains(name) && !blank) names.push_back(name);
  }
  return names;
}

}  // namespace wavetune::detail
