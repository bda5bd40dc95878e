// Which of a model's weights are quantised, and how, by its `quantization_config`.
#pragma once

#include <nlohmann/json.hpp>
#include <regex>
#include <set>
#include <string>
#include <vector>

#include "hf_config/model_shapes.hpp"

namespace wavetune::detail {

/// A list of modules: by a dotted part of their paths, with `*` for any text, or as "re:PATTERN".
class ModuleList {
 public:
  /// Adds the entries that it cannot read to `unread`.
  ModuleList(const nlohmann::json& entries, std::vector<std::string>& unread);

  [[nodiscard]] bool has(const std::string& path) const;

 private:
  std::set<std::string, std::less<>> parts_;
  std::vector<std::regex> patterns_;
};

class CheckpointFormats {
 public:
  /// Adds what it does not understand to `unread`.
  CheckpointFormats(const Fields& fields, std::vector<std::string>& unread);

  /// As Operation::quantization. `path` is that of the call's weight, or empty if it is not known.
  [[nodiscard]] std::string of(const Operation& call, std::size_t layer,
                               const std::string& path) const;

 private:
  struct Group {
    ModuleList targets;
    std::string format;
  };

  std::vector<Group> groups_;
  /// Of the products that no group names, and of the experts if theirs differs.
  std::string usual_;
  std::string experts_;
  bool may_quantize_head_ = false;
};

}  // namespace wavetune::detail
