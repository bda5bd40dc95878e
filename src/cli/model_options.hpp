// What the commands that read a model's config share.
#pragma once

#include "cli/options.hpp"
#include "cli/python.hpp"
#include "hf_config/model_shapes.hpp"

namespace wavetune::cli {

struct HfModel {
  detail::Fields fields;
  detail::ModelShapes shapes;
};

struct ModelOptions {
  std::string config;
  detail::Parallelism parallelism;
  std::vector<std::string> settings;
  std::string python = default_python();
  bool fields_only = false;

  /// Adds all but the option for `config`.
  void add_to(CLI::App& command);
  /// Tells the user which way it took, what it had to assume, and what it did not understand.
  [[nodiscard]] HfModel read() const;
};

}  // namespace wavetune::cli
