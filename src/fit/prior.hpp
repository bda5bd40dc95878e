// Lets a table from another GPU or compiler stand in for the shapes that were not measured.
#pragma once

#include "store/recording.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

using ShapeWeights = std::map<Shape, double>;

/// Throws InputError unless the table can be a prior for these configs.
void validate_prior(const Selector& prior, const Family& family, std::span<const Config> configs);

/// Appends trials of the prior's predictions, corrected by how the measured timings differ from
/// them. Returns the weight of each, where a measured trial has 1. It shrinks as the measured
/// trials grow in number, and as they contradict the prior. Unless `every_class`, they lie only in
/// those of the prior's classes that the recording has a shape of.
ShapeWeights add_prior_trials(Recording& recording, const Selector& prior, const Device& device,
                              bool every_class);

}  // namespace wavetune::detail
