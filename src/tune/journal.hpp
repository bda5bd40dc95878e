// A subject's measurements, kept in the cache folder from run to run.
#pragma once

#include <filesystem>
#include <set>
#include <span>

#include "store/recording.hpp"
#include "tune/measurer.hpp"

namespace wavetune::detail {

/// The subject's journal, within the cache folder.
std::filesystem::path journal_name(const Subject& subject);

/// The file is a recording that grows by a shape at a time, so a run that is killed loses only the
/// shape that it was on. Without a usable cache folder, or a fingerprint that says which kernel it
/// is of, the journal lives in memory alone.
class Journal {
 public:
  /// Loads what was measured of this kernel, compiler, GPU and cache policy; if `fresh`, forgets it
  /// at the first `add`.
  Journal(const Subject& subject, bool fresh);

  void set_resources(std::size_t config, const Resources& resources);
  void add(const Shape& shape, std::span<const std::size_t> configs,
           std::span<const double> latencies_us);

  struct Correction {
    Shape shape;
    std::vector<std::size_t> configs;
    std::vector<double> latencies_us;
  };
  /// Replaces latencies that were added before; of two corrections, the later counts. It rewrites
  /// the whole file, in one step.
  void correct(std::span<const Correction> corrections);

  [[nodiscard]] bool has_shape(const Shape& shape) const {
    return reopened_ ? added_.contains(shape) : builder_.has_shape(shape);
  }
  /// From now on `has_shape` passes over those of earlier runs, whose timings still count.
  void reopen_shapes() { reopened_ = true; }
  [[nodiscard]] std::size_t shape_count() const { return builder_.shape_count(); }

  /// Whether some shapes could not be written to the file.
  [[nodiscard]] bool lost_some() const {
    return !kept_ && !subject_.provenance.kernel_fingerprint.empty();
  }

  /// With these of the subject's configs, in this order.
  [[nodiscard]] Recording recording(std::span<const std::size_t> configs) const;

 private:
  void load();

  const Subject& subject_;
  std::filesystem::path name_;
  RecordingBuilder builder_;
  std::vector<Resources> resources_;
  /// What the file must hold before rows are appended; empty once it does.
  std::string opening_;
  std::set<Shape> added_;
  bool reopened_ = false;
  bool kept_;
};

}  // namespace wavetune::detail
