#include "store/files.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <system_error>

#include "base/fail.hpp"

namespace wavetune::detail {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kChunkBytes = 1 << 16;
constexpr std::size_t kTrustedBytes = 48 << 20;

std::string last_error() { return std::generic_category().message(errno); }

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : fs::path(".");
}

/// Takes over `descriptor`. Returns false, with errno set, on failure.
bool write_and_close(int descriptor, std::string_view bytes, bool compress) {
  // In mode T zlib writes the bytes as they are.
  gzFile file = gzdopen(descriptor, compress ? "wb" : "wbT");
  if (file == nullptr) {
    close(descriptor);
    return false;
  }
  const bool written = gzfwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  return gzclose(file) == Z_OK && written;
}

/// A device or a pipe, such as /dev/stdout: renaming a file over it would destroy it.
bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

/// Several times as fast as std::count, as `find` is memchr.
std::size_t count_lines(std::string_view text) {
  std::size_t lines = 0;
  for (std::size_t at = 0; (at = text.find('\n', at)) != std::string_view::npos; ++at) ++lines;
  return lines;
}

/// What a gzip file's last bytes give as its size: of its last member, and modulo 4 GiB.
std::size_t stated_size(const fs::path& path) {
  std::array<char, 4> bytes{};
  std::ifstream(path, std::ios::binary).seekg(-4, std::ios::end).read(bytes.data(), bytes.size());
  std::size_t size = 0;
  for (int i = 3; i >= 0; --i) size = size << 8 | static_cast<unsigned char>(bytes[i]);
  return size;
}

}  // namespace

std::string read_file(const fs::path& path, std::size_t limit_bytes) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) reject("{} is a folder, not a file", path.string());
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) reject("cannot read {}: {}", path.string(), last_error());

  gzbuffer(file.get(), kChunkBytes);

  const auto refuse_size = [&] {
    reject("{} holds more than the limit of {} MiB", path.string(), limit_bytes >> 20);
  };
  const bool rereadable = fs::is_regular_file(path, ignored);
  if (rereadable && fs::file_size(path, ignored) > limit_bytes) refuse_size();

  std::string bytes;
  // Returns the size. Past `kept_bytes` it only counts, so that a refusal takes little memory.
  const auto read_through = [&](std::size_t kept_bytes) {
    std::size_t size = 0;
    std::size_t lines = 0;
    std::string chunk(kChunkBytes, '\0');
    for (int count = 0; (count = gzread(file.get(), chunk.data(), kChunkBytes)) > 0;) {
      size += count;
      lines += count_lines(std::string_view(chunk).substr(0, count));
      if (size > limit_bytes) refuse_size();
      if (lines > kMostLines) reject("{} has more than {} lines", path.string(), kMostLines);
      if (size <= kept_bytes) {
        bytes.append(chunk, 0, count);
      } else if (size - count <= kept_bytes && gzdirect(file.get()) == 0 &&
                 stated_size(path) > limit_bytes) {
        // Unpacking up to the limit would take a second. A file that is cut short ends in any
        // bytes.
        reject("{} holds more than the limit of {} MiB, or is cut short", path.string(),
               limit_bytes >> 20);
      }
    }
    return size;
  };
  if (const std::size_t size = read_through(rereadable ? kTrustedBytes : limit_bytes);
      size > bytes.size()) {
    gzrewind(file.get());
    bytes.clear();
    bytes.reserve(size);
    read_through(limit_bytes);
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status == Z_ERRNO) reject("cannot read {}: {}", path.string(), last_error());
  if (status != Z_OK) reject("{} is a damaged or cut-short gzip file", path.string());
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  const bool compress = path.extension() == ".gz";
  if (is_stream(path)) {
    const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor >= 0 && write_and_close(descriptor, bytes, compress)) return;
    fail("cannot write {}: {}", path.string(), last_error());
  }

  std::error_code unresolved;
  fs::path target = fs::canonical(path, unresolved);  // A link keeps pointing at the new contents.
  if (unresolved) target = path;
  static std::atomic<unsigned> serial{0};
  const fs::path draft = folder_of(target) / fmt::format(".wavetune-{}-{}-{}.tmp", gethostid(),
                                                         getpid(), serial.fetch_add(1));
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0 || !write_and_close(descriptor, bytes, compress) ||
      rename(draft.c_str(), target.c_str()) != 0) {
    const std::string cause = last_error();
    unlink(draft.c_str());
    fail("cannot write {}: {}", path.string(), cause);
  }
}

void require_writable(const fs::path& path) {
  if (is_stream(path)) return;
  std::error_code ignored;
  if (path.empty()) reject("the name of the output file is empty");
  if (fs::is_directory(path, ignored)) reject("{} is a folder, not a file", path.string());
  if (!fs::is_directory(folder_of(path), ignored)) {
    reject("cannot write {}: there is no folder {}", path.string(), folder_of(path).string());
  }
  if (access(folder_of(path).c_str(), W_OK) != 0) {
    reject("cannot write {}: {}", path.string(), last_error());
  }
}

fs::path cache_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (fs::path own = variable("WAVETUNE_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path xdg = variable("XDG_CACHE_HOME"); !xdg.empty()) return xdg / "wavetune";
  const fs::path home = variable("HOME");
  return home.empty() ? fs::path(".wavetune-cache") : home / ".cache" / "wavetune";
}

std::optional<std::string> read_cached(const fs::path& name) {
  try {
    return read_file(cache_folder() / name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool append_cached(const fs::path& name, std::string_view bytes) {
  const int descriptor = open((cache_folder() / name).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool whole = write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes);
  return close(descriptor) == 0 && whole;
}

bool write_cached(const fs::path& name, std::string_view bytes) {
  const fs::path path = cache_folder() / name;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  try {
    write_file(path, bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace wavetune::detail
