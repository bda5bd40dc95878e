// Times tables' picks beside the default rule, exhaustive search and other libraries.
#pragma once

#include <filesystem>

#include "cuda/cuda_measurer.hpp"
#include "ops/tables.hpp"

namespace wavetune::benchmarks {

struct Peer {
  std::string name;
  /// Starts nothing on a shape that it does not take.
  detail::CudaMeasurer::Peer run;
};

struct Times {
  /// One for each table.
  std::vector<double> picks_us;
  double default_us;
  double oracle_us;
  /// One for each peer; infinity if it did not run.
  std::vector<double> peers_us;
};

class Contest {
 public:
  /// The tables are for one built-in kernel. Compiles and checks all that the shapes need.
  Contest(std::vector<Selector> tables, std::span<const Shape> shapes, bool search);

  [[nodiscard]] const detail::Device& device() const { return device_; }

  /// The search only names its winner. All figures come from one last interleaved round, in which
  /// a config that is entered twice runs once.
  Times run(const Shape& shape, std::span<const Peer> peers);

 private:
  /// Each table's pick, then the default rule's, as indices into the kernel's configs.
  std::vector<std::size_t> entrants(const Shape& shape);

  detail::Device device_;
  std::vector<Selector> tables_;
  detail::OpTable first_;
  /// Its configs start with the tuner's space, if that is searched.
  CudaKernel kernel_;
  std::vector<std::size_t> searched_;
  std::optional<detail::CudaMeasurer> measurer_;
};

struct Entry {
  std::filesystem::path table;
  /// Gets a CSV row for each shape.
  std::filesystem::path output;
};

/// Scores the tables on `count` LLM shapes, none of which is in `recording`.
void score(std::span<const Entry> entries, const std::filesystem::path& recording,
           std::size_t count, std::span<const Peer> peers);

}  // namespace wavetune::benchmarks
