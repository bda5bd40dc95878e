// NVRTC, and the cubin cache in front of it. None of this needs a GPU.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "tune/failure.hpp"
#include "wavetune/program.hpp"

namespace wavetune::detail {

/// Such as "nvrtc 13.0". Throws Error if no NVRTC that the driver can run is installed.
std::string compiler_version();

/// From now on, looks for a cubin first in `folder`, a cache folder that was filled elsewhere, such
/// as the one in a wheel. Returns false, and uses none, if it is empty, or if a driver of this
/// major version cannot run its cubins.
bool use_prebuilt(const std::filesystem::path& folder, int driver_major);

/// What compiles the kernels of a `shipped` table, or of another. Empty if nothing can.
std::string compiler_of(bool shipped);

struct Compilation {
  std::string cubin;
  /// With the assembler's report on registers and spills.
  std::string log;
};

/// Compiles for an architecture such as "sm_90". Throws Error with the compiler's first error.
Compilation compile(const Program& program, const std::string& architecture);

/// Equal for programs that compile to the same code, given one compiler and architecture.
std::string code_fingerprint(const Program& program);

/// As `compile`, through the disk cache. A damaged entry is rebuilt.
std::string cached_cubin(const Program& program, const std::string& architecture);

/// Fills the cache on all cores, in child processes: NVRTC's front end takes a global lock, so
/// threads stop scaling at about six. `finished(index, failure)` runs on the calling thread as each
/// program ends; once it returns false no more are started or
/// reported. A compile is stopped after `timeout_s`.
void compile_in_parallel(std::span<const Program> programs, const std::string& architecture,
                         const std::function<bool(std::size_t, const Failure&)>& finished,
                         double timeout_s = 120);

}  // namespace wavetune::detail
