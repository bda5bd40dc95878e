// Whole-file reading and writing, and the cache folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace wavetune::detail {

constexpr std::size_t kLargestFileBytes = std::size_t{256} << 20;
constexpr std::size_t kMostLines = 5'000'000;

/// The file's bytes, gunzipped if they are gzip. Throws InputError if it cannot be read, is cut
/// short, or holds more than `limit_bytes` or kMostLines.
std::string read_file(const std::filesystem::path& path,
                      std::size_t limit_bytes = kLargestFileBytes);

/// Replaces the file in one step, so that a failure leaves the old one. Gzips if it ends in .gz.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Throws InputError now if `write_file` is bound to fail after long work.
void require_writable(const std::filesystem::path& path);

/// $WAVETUNE_CACHE_DIR, else wavetune under $XDG_CACHE_HOME or ~/.cache. It may not exist yet.
std::filesystem::path cache_folder();

/// The cache is an optimisation: these treat every failure as a miss. `name` is relative to it.
std::optional<std::string> read_cached(const std::filesystem::path& name);
bool write_cached(const std::filesystem::path& name, std::string_view bytes);
/// To a file that exists, in one piece, so that two processes' additions do not mix.
bool append_cached(const std::filesystem::path& name, std::string_view bytes);

}  // namespace wavetune::detail
