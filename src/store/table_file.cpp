#include "store/table_file.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "family/shapes.hpp"
#include "select/prepared_table.hpp"
#include "store/files.hpp"
#include "store/json.hpp"
#include "store/json_types.hpp"

namespace wavetune {

// NOLINTBEGIN: the macros' expansions are not ours to tidy.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Dimension, name, min, max, multiple)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Score, geomean, p95, worst, shapes, unmeasured, failed)
// NOLINTEND

namespace detail {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "wavetune-table";
constexpr int kVersion = 1;

/// The shortest decimal that reads back as the same float.
Json short_number(float value) {
  if (value == 0) return 0;
  return parse_number(fmt::format("{}", value)).value();
}

/// The library would turn 1.5, or 2^64 - 1, into an integer without a word.
std::int64_t exact_integer(const Json& value) {
  if (!value.is_number_integer() ||
      (value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX)) {
    reject("{} is not a 64-bit integer", quote(value.dump()));
  }
  return value.get<std::int64_t>();
}

/// Gives what `read` makes of a key's value. Whatever is wrong there, the error names the key.
template <typename Read>
auto read_under(const Json& object, const std::string& key, const Read& read) try {
  if (!object.is_object() || !object.contains(key)) reject("there is no such key");
  return read(object[key]);
} catch (const Json::exception& error) {
  const std::string_view what = error.what();
  reject("at {}: {}", quote(key), what.substr(what.find("] ") + 2, 200));
} catch (const InputError& error) {
  reject("at {}: {}", quote(key), error.what());
}

template <typename Value>
Value value_under(const Json& object, const std::string& key) {
  return read_under(object, key, [](const Json& value) { return value.get<Value>(); });
}

/// For objects that the library reads by itself, just as silently.
void require_counts(const Json& object, std::initializer_list<const char*> keys,
                    std::int64_t most = INT64_MAX) {
  for (const char* key : keys) {
    const std::int64_t value = read_under(object, key, exact_integer);
    if (value < 0 || value > most) reject("{} must be from 0 to {}, not {}", key, most, value);
  }
}

const Json& array_of(const Json& value, std::size_t size, const char* what) {
  if (!value.is_array() || value.size() != size) reject("{} must have {} numbers", what, size);
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): always part of a document.
}

void append_indices(std::vector<int>& indices, const Json& list) {
  for (const Json& index : list) {
    indices.push_back(
        static_cast<int>(std::clamp<std::int64_t>(exact_integer(index), -1, INT32_MAX)));
  }
}

Json write_model(const WaveModel& model, const Family& /*family*/) {
  Json curves = Json::array();
  for (const core::Curve& curve : model.curves) {
    Json coefficients = Json::array();
    for (const float value : curve.coefficients) coefficients.push_back(short_number(value));
    curves.push_back({{"sms", short_number(curve.sms)},
                      {"resident", short_number(curve.resident)},
                      {"coefficients", coefficients}});
  }
  return {{"curves", curves}, {"bands", model.bands}};
}

WaveModel read_wave(const Json& json) {
  WaveModel model;
  for (const Json& entry : json.at("curves")) {
    core::Curve curve{value_under<float>(entry, "sms"), value_under<float>(entry, "resident"), {}};
    array_of(entry.at("coefficients"), std::size(curve.coefficients), "a curve");
    std::ranges::copy(value_under<std::vector<float>>(entry, "coefficients"), curve.coefficients);
    model.curves.push_back(curve);
  }
  read_under(json, "bands", [&](const Json& bands) {
    for (const Json& band : bands) append_indices(model.bands.emplace_back(), band);
  });
  return model;
}

Json write_model(const BilinearModel& model, const Family& /*family*/) {
  Json macros = Json::array();
  const auto anchors = std::ssize(model.loop_anchors);
  for (const BilinearModel::Macro& macro : model.macros) {
    Json planes = Json::array();
    for (const core::Plane& plane : macro.planes) {
      planes.push_back({plane.alpha, plane.beta, plane.gamma, plane.delta});
    }
    Json micro = Json::array();
    for (auto row = macro.micro.begin(); row != macro.micro.end(); row += anchors) {
      micro.push_back(std::vector(row, row + anchors));
    }
    macros.push_back({{"planes", planes}, {"micro", micro}, {"least_us", macro.least_us}});
    if (macro.clusters > 0)
      macros.back().update(
          {{"rows", {macro.rows.min, macro.rows.max}}, {"clusters", macro.clusters}});
  }
  return {{"loop_anchors", model.loop_anchors}, {"macros", macros}};
}

BilinearModel read_bilinear(const Json& json) {
  BilinearModel model;
  model.loop_anchors = value_under<std::vector<double>>(json, "loop_anchors");
  for (const Json& entry : json.at("macros")) {
    BilinearModel::Macro& macro = model.macros.emplace_back();
    macro.least_us = value_under<double>(entry, "least_us");
    if (entry.contains("rows")) {
      const Json& rows = array_of(entry["rows"], 2, "a macro config's rows");
      macro.rows = {exact_integer(rows[0]), exact_integer(rows[1])};
      macro.clusters = value_under<double>(entry, "clusters");
    }
    for (const Json& plane : entry.at("planes")) {
      const auto values = array_of(plane, 4, "a plane").get<std::array<double, 4>>();
      macro.planes.push_back({values[0], values[1], values[2], values[3]});
    }
    for (const Json& row : entry.at("micro")) {
      append_indices(macro.micro, array_of(row, model.loop_anchors.size(), "a micro row"));
    }
  }
  return model;
}

Json write_config(const Config& config) {
  Json values = Json::object();
  for (const auto& entry : config.entries()) {
    std::visit([&](const auto& value) { values[entry.first] = value; }, entry.second);
  }
  return values;
}

Config::Value read_value(const Json& value) {
  return value.is_string() ? Config::Value(value.get<std::string>()) : exact_integer(value);
}

Config read_config(const Json& json) {
  if (!json.is_object() || json.size() > 256) reject("it must be an object of at most 256 values");
  Config config;
  for (const auto& item : json.items()) config.set(item.key(), read_value(item.value()));
  return config;
}

/// By core::Condition::Test.
constexpr std::array<const char*, 2> kTests{"multiple_of", "at_most"};

Json write_model(const ClassModel& model, const Family& family) {
  Json classes = Json::array();
  for (const ClassModel::Class& each : model.classes) {
    Json& entry = classes.emplace_back(write_model(each.model, family));
    entry.update(
        {{"given", write_config(each.given)}, {"configs", each.configs}, {"when", Json::array()}});
    for (const auto& [dimension, test, value] : each.conditions) {
      entry["when"].push_back(
          {{"dimension", family.dimensions[dimension].name}, {kTests.at(test), value}});
    }
  }
  return {{"classes", classes}};
}

ClassModel read_classes(const Json& json, const Family& family) {
  ClassModel model;
  for (const Json& entry : json.at("classes")) {
    ClassModel::Class& each = model.classes.emplace_back();
    each.given = read_under(entry, "given", read_config);
    append_indices(each.configs, entry.at("configs"));
    each.model = read_wave(entry);
    for (const Json& condition : entry.at("when")) {
      const auto test =
          condition.contains("at_most") ? core::Condition::kAtMost : core::Condition::kMultipleOf;
      const auto dimension = std::ranges::find(
          family.dimensions, value_under<std::string>(condition, "dimension"), &Dimension::name);
      each.conditions.push_back({static_cast<std::size_t>(dimension - family.dimensions.begin()),
                                 test, read_under(condition, kTests.at(test), exact_integer)});
    }
  }
  return model;
}

std::vector<Config> read_configs(const Json& list, const std::vector<std::string>& names) {
  if (names.size() > 256) reject("there are more than 256 parameters");
  std::vector<Config> configs;
  for (const Json& values : list) {
    Config& config = configs.emplace_back();
    for (const std::string& name : names) config.set(name, read_under(values, name, read_value));
    if (values.size() != config.entries().size())
      reject("a config has a parameter that is not listed");
  }
  return configs;
}

Family read_family(const Json& json) {
  Family family = built_in_family(family_kind(value_under<std::string>(json, "family")));
  read_under(json, "profiled_range", [&](const Json& ranges) {
    for (const Json& range : ranges) require_counts(range, {"min", "max", "multiple"});
    ranges.get_to(family.dimensions);
  });
  // A table that is older than a dimension was profiled at that dimension's fallback.
  const std::vector<DimensionRule>& rules = descriptor_of(family).dimensions;
  for (std::size_t i = family.dimensions.size(); i < rules.size(); ++i) {
    if (const auto value = rules[i].fallback) {
      family.dimensions.push_back({rules[i].range.name, *value, *value});
    }
  }
  if (rules.empty()) {
    read_under(json, "mapping", [&](const Json& mapping) {
      family.blocks = value_under<std::string>(mapping, "blocks");
      family.loops = value_under<std::string>(mapping, "loops");
      family.bytes = value_under<std::string>(mapping, "bytes");
    });
  }
  return family;
}

OpKey read_op(const Json& json) {
  return {value_under<std::string>(json, "name"), value_under<std::string>(json, "dtype"),
          read_under(json, "traits", read_config)};
}

Device read_device(const Json& json) {
  require_counts(json, {"l2_bytes"});
  require_counts(json,
                 {"sms", "warp_threads", "threads_per_sm", "blocks_per_sm", "registers_per_sm",
                  "shared_bytes_per_sm", "shared_bytes_per_block"},
                 INT32_MAX);
  return json.get<Device>();
}

decltype(Table::model) read_model(const Json& json, const Family& family) {
  const auto kind = value_under<std::string>(json, "kind");
  if (kind == "wave") return read_wave(json);
  if (kind == "classes") return read_classes(json, family);
  if (kind != "bilinear") reject("the kind {} is not known", quote(kind));
  return read_bilinear(json);
}

Table read_table(const Json& json) {
  if (!json.is_object() || json.value("format", Json()) != kFormat) {
    reject("it is JSON, but not a WaveTune table");
  }
  if (const std::int64_t version = read_under(json, "version", exact_integer);
      version != kVersion) {
    reject("it has format version {}, and this WaveTune reads version {}; upgrade it or tune again",
           version, kVersion);
  }
  Table table;
  table.family = read_family(json);
  if (json.contains("op")) table.op = read_under(json, "op", read_op);
  table.device = read_under(json, "device", read_device);
  table.provenance = value_under<Provenance>(json, "provenance");
  const auto names = value_under<std::vector<std::string>>(json, "parameters");
  table.configs =
      read_under(json, "configs", [&](const Json& list) { return read_configs(list, names); });
  table.model =
      read_under(json, "model", [&](const Json& model) { return read_model(model, table.family); });
  read_under(json, "held_out", [&](const Json& held_out) {
    if (held_out.is_null()) return;
    require_counts(held_out, {"shapes", "unmeasured", "failed"});
    table.held_out = held_out.get<Score>();
    table.held_out_method = value_under<std::string>(held_out, "method");
  });
  return table;
}

std::string compact(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Top-level values one to a line, and the entries of long lists likewise.
std::string laid_out(const Json& value, int depth) {
  const bool spread = value.is_structured() && !value.empty() && compact(value).size() > 400 &&
                      (depth < 2 || (depth == 2 && value.is_array()));
  if (!spread) return compact(value);
  std::vector<std::string> lines;
  for (const auto& item : value.items()) {
    lines.push_back(std::string(depth + 1, ' ') +
                    (value.is_object() ? compact(item.key()) + ": " : "") +
                    laid_out(item.value(), depth + 1));
  }
  return fmt::format("{}\n{}\n{}{}", value.is_object() ? '{' : '[', fmt::join(lines, ",\n"),
                     std::string(depth, ' '), value.is_object() ? '}' : ']');
}

}  // namespace

std::string to_json(const Table& table) {
  Json json{{"format", kFormat},
            {"version", kVersion},
            {"family", family_name(table.family.kind)},
            {"profiled_range", table.family.dimensions},
            {"device", table.device},
            {"provenance", table.provenance},
            {"parameters", Json::array()},
            {"held_out", nullptr}};
  if (descriptor_of(table.family).dimensions.empty()) {
    json["mapping"] = {{"blocks", table.family.blocks},
                       {"loops", table.family.loops},
                       {"bytes", table.family.bytes}};
  }
  if (!table.op.name.empty()) {
    json["op"] = {{"name", table.op.name},
                  {"dtype", table.op.dtype},
                  {"traits", write_config(table.op.traits)}};
  }
  for (const auto& entry : table.configs.front().entries())
    json["parameters"].push_back(entry.first);
  for (const Config& config : table.configs) json["configs"].push_back(write_config(config));
  json["model"] =
      std::visit([&](const auto& model) { return write_model(model, table.family); }, table.model);
  json["model"]["kind"] = model_name(table);
  if (table.held_out) {
    json["held_out"] = *table.held_out;
    json["held_out"]["method"] = table.held_out_method;
  }
  return laid_out(json, 0) + '\n';
}

Table parse_table(std::string text) { return read_table(parse_json(std::move(text))); }

}  // namespace detail

Selector Selector::from_json(std::string_view text) {
  try {
    return detail::make_selector(detail::parse_table(std::string(text)));
  } catch (const InputError& error) {
    detail::reject("not a usable table: {}", error.what());
  }
}

Selector Selector::load(const std::filesystem::path& path) {
  const std::string text = detail::read_file(path, detail::kLargestJsonBytes);
  try {
    return from_json(text);
  } catch (const InputError& error) {
    detail::reject("{} is {}", path.string(), error.what());
  }
}

void Selector::save(const std::filesystem::path& path) const {
  detail::write_file(path, detail::to_json(prepared_->table()));
}

}  // namespace wavetune
