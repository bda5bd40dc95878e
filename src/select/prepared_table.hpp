// A table laid out for decisions: what a Selector holds.
#pragma once

#include <vector>

#include "family/tiling.hpp"
#include "select/deciders.hpp"
#include "select/table.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

class PreparedTable {
 public:
  /// Throws InputError if the table is not valid.
  explicit PreparedTable(Table table, const Deciders& deciders = usable_deciders().back());
  PreparedTable(const PreparedTable&) = delete;
  PreparedTable& operator=(const PreparedTable&) = delete;

  friend Selector make_selector(Table table) { return selector(std::move(table)); }
  static const PreparedTable& of(const Selector& selector) { return *selector.prepared_; }

  [[nodiscard]] const Table& table() const { return table_; }
  [[nodiscard]] const Tiling& tiling(int config) const { return tilings_[config]; }

  /// These throw InputError for what is not valid. A shape with no list may leave out dimensions
  /// that have a fallback. For `list`, see CoreShape.
  [[nodiscard]] Pick pick(ShapeView shape) const;
  [[nodiscard]] Pick pick_point(PointView point, std::span<const std::int32_t> list = {}) const;

  /// `shape` must be valid and of the table's family. `point()` gives its dimensions, and is called
  /// only for a table with classes.
  template <typename ShapeType, typename GetPoint>
  [[nodiscard]] Pick pick_valid(const ShapeType& shape, const GetPoint& point) const {
    const auto by_bands = [&](const std::vector<core::Band>& bands) {
      return std::get<Decider<ShapeType>>(deciders_.by_shape)(
          bands[core::band_of(shape.key(), bands.size())], shape);
    };
    const core::Choice choice = !bands_.empty()   ? by_bands(bands_)
                                : macros_.empty() ? by_bands(class_bands_[class_at(point().data())])
                                                  : core::decide(bilinear_, shape);
    return {choice.config, shape.within(ranges_.data()), choice.predicted_us};
  }

  [[nodiscard]] std::span<const ClassModel::Class> classes() const { return classes_; }
  /// The class that a valid shape is in; null for the paper's model.
  [[nodiscard]] const ClassModel::Class* class_of(ShapeView shape) const;

  /// The configs that a decision on this shape weighs, the pick first, then by predicted time.
  [[nodiscard]] std::vector<core::Choice> candidates(ShapeView shape) const;

  /// The time that the model gives a config; under the paper's, that of its macro config. 0 if it
  /// has none for the shape.
  [[nodiscard]] double predict_us(int config, ShapeView shape) const;

 private:
  static Selector selector(Table table) {
    return Selector(std::make_shared<const PreparedTable>(std::move(table)));
  }

  [[nodiscard]] Pick pick_mapped(const CoreShape& shape) const;
  /// Throws InputError if the table waits for given values.
  [[nodiscard]] std::size_t class_at(const std::int64_t* point) const;

  Table table_;
  Deciders deciders_;
  std::vector<Tiling> tilings_;
  std::array<core::Range, kMostDimensions> ranges_{};
  /// For the wave model: its classes, and the bands of the only one or else of each.
  std::vector<ClassModel::Class> classes_;
  std::vector<core::Band> bands_;
  std::vector<std::vector<core::Band>> class_bands_;
  /// For the paper's.
  std::vector<core::Macro> macros_;
  core::Bilinear bilinear_{};
};

/// Throws InputError if the table is not valid.
Selector make_selector(Table table);

inline const Table& table_of(const Selector& selector) {
  return PreparedTable::of(selector).table();
}

}  // namespace wavetune::detail
