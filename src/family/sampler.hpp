// Random shapes of a family.
#pragma once

#include <optional>

#include "base/numbers.hpp"
#include "family/shapes.hpp"

namespace wavetune::detail {

/// Every shape that it gives is valid.
class ShapeSampler {
 public:
  /// See TuneOptions for `routing_skew`.
  ShapeSampler(Family family, std::uint64_t seed, std::optional<double> routing_skew = {});

  /// A width that may be any number is hardly ever aligned by chance, though in use it mostly is.
  /// In a custom family, each dimension after the first counts as a width.
  enum class Widths { any, often_aligned };

  /// Log-uniform in each of the family's ranges.
  Shape anywhere(Widths widths = Widths::any);

  /// The dimensions that may differ from those of the shape that a draw is near.
  enum class Vary { load, everything };

  /// Within a factor of about two of `shape`, and inside the ranges or as far outside as it is.
  Shape near(ShapeView shape, Vary vary);

  Random& random() { return random_; }

 private:
  /// Mends the point where its dimensions do not go together.
  Shape shape_at(Point point);
  Shape route(std::int64_t experts, std::int64_t rows);

  Family family_;
  Random random_;
  std::optional<double> routing_skew_;
};

}  // namespace wavetune::detail
