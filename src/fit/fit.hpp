// From a recording to a table.
#pragma once

#include <functional>
#include <span>

#include "fit/bilinear_fit.hpp"
#include "select/table.hpp"
#include "store/recording.hpp"
#include "wavetune/fit_options.hpp"

namespace wavetune::detail {

/// Throws InputError, naming the option.
void validate_options(const FitOptions& options, const Family& family);

/// Those of the options, else the family's.
const std::vector<double>& loop_anchors(const FitOptions& options, const Family& family);

/// The indices of the configs that have the pinned values. Throws InputError if there are none.
std::vector<std::size_t> pinned_configs(std::span<const Config> configs, const Config& pins);

/// Leaves the provenance and the held-out score empty. Throws InputError if nothing ever ran.
Table fit_table(const Recording& recording, const Device& device, const FitOptions& options,
                BilinearForm form = BilinearForm::whole);

using FitProgress = std::function<void(std::size_t fits_done, std::size_t fits)>;

/// `fit_table` on each part, without the suspect rows. It names those on standard error, and any
/// classes. The held-out score comes from fitting again without each fifth of the shapes.
Table fit_and_cross_validate(std::span<const GivenPart> parts, const Device& device,
                             const FitOptions& options, const FitProgress& progress = {});

}  // namespace wavetune::detail
