// A fitted table, as plain data.
#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/device.hpp"
#include "select/core/bilinear.hpp"
#include "select/core/wave_band.hpp"
#include "select/provenance.hpp"
#include "wavetune/config.hpp"
#include "wavetune/family.hpp"
#include "wavetune/score.hpp"

namespace wavetune::detail {

struct WaveModel {
  /// One for each config of the table.
  std::vector<core::Curve> curves;
  /// For each band (see core::band_of), the configs to score: at most core::kLanes.
  std::vector<std::vector<int>> bands;
};

struct BilinearModel {
  /// See core::Macro. Its tile is that of any of its micro configs.
  struct Macro {
    std::vector<core::Plane> planes;
    std::vector<int> micro;
    double least_us = 0;
  };

  std::vector<double> loop_anchors;
  std::vector<Macro> macros;
};

/// Which built-in op a table is for. All empty if it is for none, or does not say.
struct OpKey {
  std::string name;
  std::string dtype;
  /// What is compiled in and has a table of its own, such as a head size.
  Config traits;
};

struct Table {
  /// Its dimensions hold the profiled range.
  Family family;
  Device device;
  Provenance provenance;
  OpKey op;
  std::vector<Config> configs;
  std::variant<WaveModel, BilinearModel> model;
  /// On shapes that the model was not fitted on, and how those were had.
  std::optional<Score> held_out;
  std::string held_out_method;
};

/// "wave" or "bilinear".
const char* model_name(const Table& table);

/// Throws InputError unless every decision on the table is well defined.
void validate_table(const Table& table);

/// Throws InputError unless all configs have the same parameters, none named like a shape column.
void validate_configs(const Family& family, std::span<const Config> configs);

}  // namespace wavetune::detail
