// Fits the wave model's curves to a recording.
#pragma once

#include <span>
#include <vector>

#include "select/core/wave_band.hpp"
#include "store/recording.hpp"

namespace wavetune::detail {

struct Occupancy {
  float sms;
  float resident;
};

/// One entry if the resources settle it; else the likely ones, for the timings to choose among.
std::vector<Occupancy> possible_occupancies(const Device& device, const Config& config,
                                            const Resources& resources);

/// One curve for each of the recording's configs, each of which must have a timing that did not
/// fail. `trial_weights` has one entry for each trial.
///
/// Only differences between configs on one shape decide a pick. So a timing counts more the closer
/// it is to its shape's best, and what all of a shape's timings share (a slow clock, an awkward
/// stride) goes into an offset for that shape rather than into the curves.
std::vector<core::Curve> fit_curves(const Recording& recording, const Device& device,
                                    std::span<const double> trial_weights);

/// A config that never comes this close to the best is not worth a curve.
constexpr double kContenderSlowdown = 1.10;

/// The recording with only the configs that come within `slowdown` of the best on some shape, and
/// the shapes on which one of those ran.
Recording with_contenders(const Recording& recording, double slowdown);

}  // namespace wavetune::detail
