// Small weighted least-squares problems, through their normal equations.
#pragma once

#include <numeric>
#include <span>
#include <vector>

namespace wavetune::detail {

class LeastSquares {
 public:
  explicit LeastSquares(std::size_t unknowns);

  /// Adds weight * (row . x - target)^2 to what is minimised.
  void add(std::span<const double> row, double target, double weight = 1);
  /// Adds all of `part`, whose unknown i is the dot product of `factors` and the ith run of as many
  /// unknowns here.
  void add(const LeastSquares& part, std::span<const double> factors);
  /// Adds strength * (x[i] - centre[i])^2 for each i; about zero if `centre` is empty.
  void pull_towards(std::span<const double> centre, double strength);

  /// Unknowns that the rows leave open must have been pulled towards something.
  [[nodiscard]] std::vector<double> solve() const;
  /// Approaches the solution with x >= least, from `start`, by coordinate descent.
  [[nodiscard]] std::vector<double> solve_bounded(std::vector<double> start,
                                                  std::span<const double> least) const;

 private:
  std::size_t size_;
  /// Row-major; only the lower triangle is kept up.
  std::vector<double> gram_;
  std::vector<double> moment_;
};

inline double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// To `digits` significant decimal digits, which keeps a table's file short.
double rounded(double value, int digits);

}  // namespace wavetune::detail
