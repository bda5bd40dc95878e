// A fitted table, as plain data.
#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/device.hpp"
#include "select/core/bilinear.hpp"
#include "select/core/condition.hpp"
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

/// For where one curve for each config does not fit all shapes.
struct ClassModel {
  struct Class {
    /// The values of the given columns, such as a dtype, that it is for. All classes of a table
    /// name the same columns, or none.
    Config given;
    std::vector<core::Condition> conditions;
    /// Indices into the table's configs. `model` has a curve for each, and its bands index them.
    std::vector<int> configs;
    WaveModel model;
  };

  /// A shape is of the first whose conditions all hold. For each `given`, the last has none.
  std::vector<Class> classes;
};

struct BilinearModel {
  /// See core::Macro. Its tile is that of any of its micro configs.
  struct Macro {
    std::vector<core::Plane> planes;
    std::vector<int> micro;
    double least_us = 0;
    core::Range rows{0, core::kMostRows};
    double clusters = 0;

    [[nodiscard]] core::Macro view(const core::Tile& tile) const {
      return {tile, planes.size() - 1, planes.data(), micro.data(), least_us, rows, clusters};
    }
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
  std::variant<WaveModel, BilinearModel, ClassModel> model;
  /// On shapes that the model was not fitted on, and how those were had.
  std::optional<Score> held_out;
  std::string held_out_method;
};

/// "wave", "bilinear" or "classes".
const char* model_name(const Table& table);

/// The table's classes; a plain wave model is one. None for the paper's model.
std::vector<ClassModel::Class> classes_of(const Table& table);

/// Such as "k is a multiple of 16 and m is at most 64".
std::string describe_conditions(const Family& family, std::span<const core::Condition> conditions);

/// The columns whose values must be given before the table can pick.
std::vector<std::string> given_columns(const Table& table);

/// The table for these values of its given columns, with the same configs. An integer that it lacks
/// takes the nearest that it has. Throws InputError for any other unknown or missing value.
Table with_given(Table table, const Config& values);

/// With the curves' waves as they would fall on `device`. Its own `device` stays as it is.
Table scaled_to(Table table, const Device& device);

/// Throws InputError unless every decision on the table is well defined.
void validate_table(const Table& table);

/// Throws InputError unless all configs have the same parameters, none named like a shape column.
void validate_configs(const Family& family, std::span<const Config> configs);

}  // namespace wavetune::detail
