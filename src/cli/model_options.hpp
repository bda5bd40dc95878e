// What the commands that read a model's config share.
#pragma once

#include "cli/options.hpp"
#include "hf_config/model_shapes.hpp"

namespace wavetune::cli {

struct ModelOptions {
  std::string config;
  detail::Parallelism parallelism;
  std::vector<std::string> settings;

  /// Adds all but the option for `config`.
  void add_to(CLI::App& command);
  /// Tells the user what it had to assume.
  [[nodiscard]] detail::ModelShapes read() const;
};

}  // namespace wavetune::cli
