#include "fit/least_squares.hpp"

#include <fmt/core.h>

#include <Eigen/Cholesky>

#include "base/text.hpp"

namespace wavetune::detail {
namespace {

using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

}  // namespace

LeastSquares::LeastSquares(std::size_t unknowns)
    : size_(unknowns), gram_(unknowns * unknowns), moment_(unknowns) {}

void LeastSquares::add(std::span<const double> row, double target, double weight) {
  for (std::size_t i = 0; i < size_; ++i) {
    const double weighted = weight * row[i];
    moment_[i] += weighted * target;
    for (std::size_t j = 0; j <= i; ++j) gram_[i * size_ + j] += weighted * row[j];
  }
}

void LeastSquares::add(const LeastSquares& part, std::span<const double> factors) {
  const std::size_t run = factors.size();
  for (std::size_t i = 0; i < size_; ++i) {
    moment_[i] += factors[i % run] * part.moment_[i / run];
    for (std::size_t j = 0; j <= i / run; ++j) {
      const double product = factors[i % run] * part.gram_[i / run * part.size_ + j];
      for (std::size_t k = 0; k < run; ++k) gram_[i * size_ + j * run + k] += product * factors[k];
    }
  }
}

void LeastSquares::pull_towards(std::span<const double> centre, double strength) {
  for (std::size_t i = 0; i < size_; ++i) {
    gram_[i * size_ + i] += strength;
    if (!centre.empty()) moment_[i] += strength * centre[i];
  }
}

std::vector<double> LeastSquares::solve() const {
  const auto size = static_cast<Eigen::Index>(size_);
  const Eigen::MatrixXd gram = Eigen::Map<const RowMajor>(gram_.data(), size, size);
  const Eigen::VectorXd x = gram.ldlt().solve(Eigen::VectorXd::Map(moment_.data(), size));
  return {x.begin(), x.end()};
}

std::vector<double> LeastSquares::solve_bounded(std::vector<double> start,
                                                std::span<const double> least) const {
  constexpr int kSweeps = 30;
  const auto size = static_cast<Eigen::Index>(size_);
  const Eigen::MatrixXd gram =
      Eigen::Map<const RowMajor>(gram_.data(), size, size).selfadjointView<Eigen::Lower>();
  auto x = Eigen::VectorXd::Map(start.data(), size);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (Eigen::Index i = 0; i < size; ++i) {
      x[i] = std::max(least[i], x[i] + (moment_[i] - gram.col(i).dot(x)) / gram(i, i));
    }
  }
  return start;
}

double rounded(double value, int digits) {
  return parse_number(fmt::format("{:.{}g}", value, digits)).value();
}

}  // namespace wavetune::detail
