#include "select/table.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "family/shapes.hpp"
#include "family/tiling.hpp"

namespace wavetune::detail {
namespace {

/// Far above any fitted value, and far below overflow.
constexpr double kLargestCoefficient = 1e12;
constexpr std::size_t kMostBands = 64;

void require(bool holds, std::string_view what) {
  if (!holds) reject("{}", what);
}

bool sane(double value) { return std::fabs(value) <= kLargestCoefficient; }

void validate_indices(std::span<const int> configs, const Table& table) {
  for (const int config : configs) {
    if (config < 0 || config >= std::ssize(table.configs)) {
      reject("the model names config {}, of {}", config, table.configs.size());
    }
  }
}

void validate_model(const WaveModel& model, const Table& table) {
  require(model.curves.size() == table.configs.size(), "the model needs one curve for each config");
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
    validate_indices(band, table);
  }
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
    validate_indices(macro.micro, table);
  }
}

}  // namespace

const char* model_name(const Table& table) {
  return std::holds_alternative<WaveModel>(table.model) ? "wave" : "bilinear";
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
