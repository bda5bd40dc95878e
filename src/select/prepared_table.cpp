#include "select/prepared_table.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "select/predictor.hpp"

namespace wavetune::detail {

PreparedTable::PreparedTable(Table table, const Deciders& deciders)
    : table_(std::move(table)), deciders_(deciders) {
  validate_table(table_);
  tilings_ = tilings(table_.family, table_.configs);
  std::ranges::transform(table_.family.dimensions, ranges_.begin(),
                         [](const Dimension& range) { return core::Range{range.min, range.max}; });

  classes_ = classes_of(table_);
  for (const ClassModel::Class& each : classes_) {
    std::vector<core::Band>& bands = class_bands_.emplace_back(each.model.bands.size());
    for (std::size_t band = 0; band < bands.size(); ++band) {
      for (const int own : each.model.bands[band]) {
        bands[band].add(each.configs[own], tilings_[each.configs[own]].tile(),
                        each.model.curves[own]);
      }
    }
  }
  if (std::holds_alternative<WaveModel>(table_.model)) bands_.swap(class_bands_.front());
  if (!classes_.empty()) return;
  const auto& paper = std::get<BilinearModel>(table_.model);
  for (const BilinearModel::Macro& macro : paper.macros) {
    macros_.push_back(macro.view(tilings_[macro.micro.front()].tile()));
  }
  bilinear_ = {macros_.data(), macros_.size(), paper.loop_anchors.data(), paper.loop_anchors.size(),
               table_.device.sms};
}

Pick PreparedTable::pick(ShapeView shape) const {
  const FamilyDescriptor& descriptor = descriptor_of(table_.family);
  std::array<std::int64_t, kMostDimensions> whole;
  if (shape.size() < descriptor.dimensions.size() && descriptor.list_column.empty() &&
      descriptor.rule(shape.size()).fallback) {
    for (std::size_t i = 0; i < descriptor.dimensions.size(); ++i) {
      whole[i] = i < shape.size() ? shape[i] : descriptor.rule(i).fallback.value();
    }
    shape = {whole.data(), descriptor.dimensions.size()};
  }
  validate_shape(table_.family, shape);
  return pick_mapped(CoreShape::of_shape(table_.family, shape));
}

Pick PreparedTable::pick_point(PointView point, std::span<const std::int32_t> list) const {
  validate_point(table_.family, point);
  const auto shape = CoreShape::of_point(table_.family, point, list);
  if (!shape.valid()) reject("each of {} must be from 0 to 2^30", shape_columns(table_.family)[0]);
  return pick_mapped(shape);
}

Pick PreparedTable::pick_mapped(const CoreShape& shape) const {
  Pick pick = shape.visit(
      [&](const auto& plain) { return pick_valid(plain, [&] { return shape.point(); }); });
  if (pick.config < 0) reject_undefined(table_.family, shape.point());
  pick.in_range = core::within(ranges_.data(), shape.point().data(), shape.point().size());
  return pick;
}

std::size_t PreparedTable::class_at(const std::int64_t* point) const {
  if (!classes_.front().given.entries().empty())
    with_given(table_, {});  // It names what is missing.
  const auto holds = [&](const core::Condition& condition) { return condition.holds(point); };
  std::size_t index = 0;
  while (!std::ranges::all_of(classes_[index].conditions, holds)) ++index;
  return index;
}

const ClassModel::Class* PreparedTable::class_of(ShapeView shape) const {
  return classes_.empty() ? nullptr : &classes_[class_at(point_of(table_.family, shape).data())];
}

std::vector<core::Choice> PreparedTable::candidates(ShapeView shape) const {
  const int picked = pick(shape).config;
  const auto mapped = CoreShape::of_shape(table_.family, shape);
  std::vector<core::Choice> all;
  if (const ClassModel::Class* own = class_of(shape)) {
    const auto& bands = own->model.bands;
    for (const int index : bands[core::band_of(mapped.key(), bands.size())]) {
      const int config = own->configs[index];
      all.push_back({config, static_cast<float>(predict_us(config, shape))});
    }
  }
  mapped.visit([&](const auto& plain) {
    const std::int64_t rows = core::rows_of(plain);
    const std::int64_t nearest = core::least_distance(bilinear_, rows);
    for (const core::Macro& macro : macros_) {
      if (macro.distance(rows) == nearest)
        all.push_back(core::predict(bilinear_, macro, core::extent(macro, plain)));
    }
  });
  std::ranges::stable_sort(all, {}, [&](const core::Choice& choice) {
    return std::pair(choice.config != picked, choice.predicted_us);
  });
  return all;
}

double PreparedTable::predict_us(int config, ShapeView shape) const {
  if (const ClassModel::Class* own = class_of(shape)) {
    const std::size_t index = std::ranges::find(own->configs, config) - own->configs.begin();
    if (index == own->configs.size()) return 0;
    return Predictor(table_.family, {tilings_[config]}, {&own->model.curves[index], 1})
        .predict_us(shape)
        .front();
  }
  return CoreShape::of_shape(table_.family, shape).visit([&](const auto& plain) -> double {
    const std::int64_t rows = core::rows_of(plain);
    const core::Macro* owner = nullptr;
    for (const core::Macro& macro : macros_) {
      const std::span micro(macro.micro, macro.waves * bilinear_.anchor_count);
      if ((owner == nullptr || macro.distance(rows) < owner->distance(rows)) &&
          std::ranges::count(micro, config) > 0) {
        owner = &macro;
      }
    }
    if (owner == nullptr) return 0;
    return core::predict(bilinear_, *owner, core::extent(*owner, plain)).predicted_us;
  });
}

}  // namespace wavetune::detail
