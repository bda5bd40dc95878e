// What is kept of live calls: journals of their timings, and frozen tables. See docs/formats.md.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/device.hpp"
#include "select/live_model.hpp"

namespace wavetune::detail {

/// What Triton compiles into a kernel, by argument: dtypes and constexprs, as text.
using CallKind = std::map<std::string, std::string>;

struct LiveTiming {
  LiveCall call;
  std::size_t config = 0;
  double us = 0;
  /// Blocks of that config that one SM holds at once.
  int resident = 1;
};

/// Timings of one kind of call. Its configs' indices are its own.
struct LiveBatch {
  CallKind kind;
  std::vector<std::string> configs;
  std::vector<LiveTiming> timings;
  /// A sample of the calls, timed or not.
  std::vector<LiveCall> calls;
};

struct LiveSubject {
  std::string kernel;
  /// A digest of the kernel's code.
  std::string code;
  Device device;

  /// The same for all GPUs of one model.
  [[nodiscard]] std::string table_name() const;
};

/// A file in the cache folder to which any number of processes add.
class LiveJournal {
 public:
  /// `toolchain` is any text that names the compiler.
  LiveJournal(LiveSubject subject, const std::string& toolchain);
  /// A file that exists. Nothing if no line of it can be read.
  static std::optional<LiveJournal> open(const std::filesystem::path& path);
  /// All in the cache folder, the oldest first.
  static std::vector<std::filesystem::path> paths();

  [[nodiscard]] const LiveSubject& subject() const { return subject_; }
  /// False if the file cannot be written.
  bool add(const LiveBatch& batch);
  /// What others have added since the last call. Damaged lines are passed over.
  std::vector<LiveBatch> read_new();

 private:
  LiveSubject subject_;
  std::filesystem::path path_;
  std::uint64_t writer_;
  std::size_t read_bytes_ = 0;
};

/// The model of one kind of call, with the configs that win somewhere.
struct FrozenKind {
  CallKind kind;
  std::vector<std::string> configs;
  LiveModel model;
};

std::string frozen_table_text(const LiveSubject& subject, const std::vector<FrozenKind>& kinds);
/// Throws InputError, naming the file.
std::vector<FrozenKind> read_frozen_table(const std::filesystem::path& path);

}  // namespace wavetune::detail
