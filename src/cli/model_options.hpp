// What `shapes` and `tune --hf-config` share.
#pragma once

#include "cli/command.hpp"
#include "hf_config/model_shapes.hpp"

namespace wavetune::cli {

std::vector<Option> with_model_options(std::vector<Option> options);

/// Reads the config that the argument `name` gives, and tells the user what it had to assume.
detail::ModelShapes read_model(const Arguments& arguments, const std::string& name);

}  // namespace wavetune::cli
