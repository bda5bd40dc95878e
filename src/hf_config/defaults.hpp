#pragma once

#include "hf_config/builder.hpp"

namespace wavetune::detail {

/// Fills in what an architecture's code knows and its config.json may leave out. This is the one
/// place that goes by `model_type`.
void supply_defaults(ModelBuilder& model);

}  // namespace wavetune::detail
