#include "select/table.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "family/shapes.hpp"
#include "family/tiling.hpp"

namespace wavetune::detail {
namespace {

/// Far above any fitted value, and far below overflow.
constexpr double kLargestCoefficient = 1e12;
constexpr std::size_t kMostBands = 64;
/// Of all classes together. Each takes several KB once it is prepared.
constexpr std::size_t kMostClassBands = 20'000;

void require(bool holds, std::string_view what) {
  if (!holds) reject("{}", what);
}

bool sane(double value) { return std::fabs(value) <= kLargestCoefficient; }

void validate_indices(std::span<const int> configs, std::size_t count) {
  for (const int config : configs) {
    if (config < 0 || std::cmp_greater_equal(config, count)) {
      reject("the model names config {}, of {}", config, count);
    }
  }
}

void validate_curves(const WaveModel& model, std::size_t configs) {
  require(model.curves.size() == configs, "the model needs one curve for each config");
  for (const core::Curve& curve : model.curves) {
    require(curve.sms >= 1 && curve.sms <= 1e6F && curve.resident >= 1 && curve.resident <= 1024,
            "a curve's SMs or resident blocks are out of range");
    require(std::ranges::all_of(curve.coefficients, sane), "a coefficient is out of range");
    const std::span terms(curve.coefficients, core::kTerms);
    require(std::ranges::min(terms) >= 0 && std::ranges::max(terms) > 0,
            "a curve's terms must not be negative, nor all zero");
  }
  require(!model.bands.empty() && model.bands.size() <= kMostBands,
          "the model needs 1 to 64 bands");
  for (const std::vector<int>& band : model.bands) {
    require(!band.empty() && band.size() <= core::kLanes, "a band needs 1 to 32 configs");
    validate_indices(band, configs);
  }
}

void validate_model(const WaveModel& model, const Table& table) {
  validate_curves(model, table.configs.size());
}

void validate_model(const ClassModel& model, const Table& table) {
  require(!model.classes.empty(), "the model has no class");
  std::size_t bands = 0;
  for (auto each = model.classes.begin(); each != model.classes.end(); ++each) {
    validate_indices(each->configs, table.configs.size());
    validate_curves(each->model, each->configs.size());
    require((bands += each->model.bands.size()) <= kMostClassBands,
            "the model has too many classes");
    for (const core::Condition& condition : each->conditions) {
      require(condition.dimension < table.family.dimensions.size() &&
                  (condition.test == core::Condition::kAtMost || condition.value > 0),
              "a class has a condition that cannot be tested");
    }
    require(each->conditions.empty() ||
                (each + 1 != model.classes.end() && each[1].given == each->given),
            "the last class must have no condition");
    require(std::ranges::equal(each->given.entries(), model.classes.front().given.entries(), {},
                               &Config::Entry::first, &Config::Entry::first),
            "all classes need the same given columns");
  }
}

/// Infinite unless their texts are the same.
double given_distance(const Config& known, const Config& wanted) {
  double distance = 0;
  for (const auto& [name, value] : known.entries()) {
    const Config::Value& other = *wanted.find(name);
    if (to_string(value) == to_string(other)) continue;
    if (value.index() != 0 || other.index() != 0) return std::numeric_limits<double>::infinity();
    distance += std::fabs(std::asinh(std::get<0>(value)) - std::asinh(std::get<0>(other)));
  }
  return distance;
}

void validate_model(const BilinearModel& model, const Table& table) {
  require(!model.loop_anchors.empty() && std::ranges::all_of(model.loop_anchors, sane),
          "the model needs loop anchors");
  require(!model.macros.empty(), "the model has no macro config");
  for (const BilinearModel::Macro& macro : model.macros) {
    require(macro.planes.size() >= 2 &&
                macro.micro.size() == (macro.planes.size() - 1) * model.loop_anchors.size(),
            "a macro config's two tables do not cover the same waves");
    for (const core::Plane& plane : macro.planes) {
      require(sane(plane.alpha) && sane(plane.beta) && sane(plane.gamma) && sane(plane.delta),
              "a coefficient is out of range");
    }
    require(macro.least_us > 0 && sane(macro.least_us), "a least time is out of range");
    require(macro.rows.min >= 0 && macro.rows.min <= macro.rows.max &&
                (macro.clusters == 0 || (macro.clusters >= 1 && sane(macro.clusters))),
            "a macro config's rows or clusters are out of range");
    validate_indices(macro.micro, table.configs.size());
  }
}

}  // namespace

const char* model_name(const Table& table) {
  return std::array{"wave", "bilinear", "classes"}.at(table.model.index());
}

std::vector<ClassModel::Class> classes_of(const Table& table) {
  if (const auto* model = std::get_if<ClassModel>(&table.model)) return model->classes;
  const auto* wave = std::get_if<WaveModel>(&table.model);
  if (wave == nullptr) return {};
  std::vector<int> all(table.configs.size());
  std::iota(all.begin(), all.end(), 0);
  return {{{}, {}, std::move(all), *wave}};
}

std::string describe_conditions(const Family& family, std::span<const core::Condition> conditions) {
  std::vector<std::string> parts;
  for (const auto& [dimension, test, value] : conditions) {
    parts.push_back(fmt::format("{} is {} {}", family.dimensions[dimension].name,
                                test == core::Condition::kAtMost ? "at most" : "a multiple of",
                                value));
  }
  return fmt::to_string(fmt::join(parts, " and "));
}

std::vector<std::string> given_columns(const Table& table) {
  std::vector<std::string> names;
  if (const auto* model = std::get_if<ClassModel>(&table.model)) {
    for (const Config::Entry& entry : model->classes.front().given.entries())
      names.push_back(entry.first);
  }
  return names;
}

Table with_given(Table table, const Config& values) {
  const std::vector<std::string> names = given_columns(table);
  for (const Config::Entry& entry : values.entries()) {
    if (std::ranges::count(names, entry.first) == 0)
      reject("this table has no given column {}", quote(entry.first));
  }
  if (values.entries().size() != names.size()) {
    reject("this table picks only once it is given a value for each of: {}",
           fmt::join(names, ", "));
  }
  if (names.empty()) return table;

  std::vector<ClassModel::Class>& classes = std::get<ClassModel>(table.model).classes;
  const auto distance = [&](const ClassModel::Class& each) {
    return given_distance(each.given, values);
  };
  const auto nearest = std::ranges::min_element(classes, {}, distance);
  if (std::isinf(distance(*nearest))) {
    std::set<std::string> known;
    for (const ClassModel::Class& each : classes) known.insert(quote(to_string(each.given)));
    reject("this table has nothing for {}; it has {}", quote(to_string(values)),
           fmt::join(known, ", "));
  }
  std::erase_if(classes, [kept = nearest->given](const auto& each) { return each.given != kept; });
  for (ClassModel::Class& each : classes) each.given = {};
  return table;
}

Table scaled_to(Table table, const Device& device) {
  const auto scale = [&](WaveModel& model) {
    for (core::Curve& curve : model.curves) {
      curve.sms = std::max(std::round(curve.sms * static_cast<float>(device.sms) /
                                      static_cast<float>(table.device.sms)),
                           1.0F);
    }
  };
  if (device.sms == table.device.sms) return table;
  if (auto* wave = std::get_if<WaveModel>(&table.model)) scale(*wave);
  if (auto* model = std::get_if<ClassModel>(&table.model)) {
    for (ClassModel::Class& each : model->classes) scale(each.model);
  }
  return table;
}

void validate_configs(const Family& family, std::span<const Config> configs) {
  require(!configs.empty(), "there is no config");
  for (const Config& config : configs) {
    const auto& first = configs.front().entries();
    if (config.entries().size() != first.size() ||
        !std::ranges::all_of(first, [&](const auto& entry) { return config.find(entry.first); })) {
      reject("all configs need the same parameters, but there are [{}] and [{}]",
             to_string(configs.front()), to_string(config));
    }
  }
  for (const std::string& column : shape_columns(family)) {
    if (configs.front().find(column) != nullptr) {
      reject("{} is both a parameter and a part of the shape", quote(column));
    }
  }
  tilings(family, configs);
}

void validate_table(const Table& table) {
  validate_family(table.family);
  validate_configs(table.family, table.configs);
  require(table.device.sms >= 1, "the device has no SMs");
  std::visit([&](const auto& model) { validate_model(model, table); }, table.model);
}

}  // namespace wavetune::detail
