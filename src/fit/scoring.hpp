// How far picks are from the best measured config.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "select/table.hpp"
#include "store/recording.hpp"
#include "wavetune/score.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// Gives a shape's config as an index into the configs of the recording that is scored on; nothing
/// if that recording lacks it.
using Picker = std::function<std::optional<std::size_t>(const Shape&)>;

/// Throws InputError if the two have no config in common.
Picker selector_picker(const Selector& selector, const Recording& scored);
Picker table_picker(Table table, const Recording& scored);

struct Outcome {
  std::size_t trial = 0;
  /// Nothing if the pick was not measured on the shape.
  std::optional<Timing> picked;
  Timing best;

  [[nodiscard]] bool scored() const { return picked && !picked->failed(); }
  [[nodiscard]] double slowdown() const { return double{picked->latency_us} / best.latency_us; }
};

/// One for each trial on which some config ran.
std::vector<Outcome> score_picks(const Picker& picker, const Recording& scored);

/// Of each part in turn, by the table for its given values. Throws InputError, which names the
/// recording, if no pick was measured.
std::vector<Outcome> score_parts(const Selector& selector, std::span<const GivenPart> parts,
                                 const std::string& name);

Score summarise(std::span<const Outcome> outcomes);

constexpr std::size_t kFolds = 5;

/// Scores each fold of the shapes by the picker that `learn` makes from the rest. Empty if there
/// are fewer than two shapes for each.
std::vector<Outcome> cross_validate(const Recording& recording,
                                    const std::function<Picker(const Recording&)>& learn,
                                    std::size_t folds = kFolds);

/// The mean time of a decision on these shapes, through the Selector's typed calls.
double decision_ns(const Selector& selector, std::span<const Shape> shapes);

}  // namespace wavetune::detail
