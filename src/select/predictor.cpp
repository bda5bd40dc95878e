#include "select/predictor.hpp"

#include "select/core/wave.hpp"

namespace wavetune::detail {

Predictor::Predictor(Family family, std::vector<Tiling> tilings,
                     std::span<const core::Curve> curves)
    : family_(std::move(family)), tilings_(std::move(tilings)) {
  for (std::size_t i = 0; i < tilings_.size(); ++i) {
    if (i % core::kLanes == 0) bands_.emplace_back();
    bands_.back().add(static_cast<int>(i), tilings_[i].tile(), curves[i]);
  }
}

Predictor::Predictor(Family family, const std::vector<Tiling>& tilings)
    : Predictor(std::move(family), tilings, std::vector(tilings.size(), core::Curve{1, 1, {}})) {}

template <typename Visit>
void Predictor::for_each_config(ShapeView shape, const Visit& visit) const {
  const auto core_shape = CoreShape::of_shape(family_, shape);
  core_shape.visit([&]<typename ShapeType>(const ShapeType& plain) {
    for (const core::Band& band : bands_) {
      const core::Demand<float, ShapeType> demand(band, plain);
      if (!demand.defined) reject_undefined(family_, core_shape.point());
      for (int lane = 0; lane < band.lanes; ++lane) visit(band, demand, lane);
    }
  });
}

std::vector<core::Work<float>> Predictor::work(ShapeView shape) const {
  std::vector<core::Work<float>> all;
  all.reserve(tilings_.size());
  for_each_config(shape, [&](const core::Band&, const auto& demand, int lane) {
    all.push_back(demand.at(lane));
  });
  return all;
}

std::vector<float> Predictor::predict_us(ShapeView shape) const {
  std::vector<float> all;
  all.reserve(tilings_.size());
  for_each_config(shape, [&](const core::Band& band, const auto& demand, int lane) {
    all.push_back(core::microseconds(core::score_lanes(band, demand, lane), demand.scale));
  });
  return all;
}

}  // namespace wavetune::detail
