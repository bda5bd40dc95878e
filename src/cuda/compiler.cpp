#include "cuda/compiler.hpp"

#include <atomic>
#include <cstdio>
#include <map>
#include <mutex>
#include <vector>

#include "base/fail.hpp"
#include "base/fingerprint.hpp"
#include "base/text.hpp"
#include "cuda/shared_library.hpp"
#include "measure/process_pool.hpp"
#include "store/cache_lock.hpp"
#include "store/files.hpp"

namespace wavetune::detail {
namespace {

struct Nvrtc {
  SharedLibrary library;

  int (*version)(int*, int*) = library["nvrtcVersion"];
  int (*create)(void**, const char*, const char*, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(void**) = library["nvrtcDestroyProgram"];
  int (*compile)(void*, int, const char* const*) = library["nvrtcCompileProgram"];
  int (*log_size)(void*, std::size_t*) = library["nvrtcGetProgramLogSize"];
  int (*log)(void*, char*) = library["nvrtcGetProgramLog"];
  int (*cubin_size)(void*, std::size_t*) = library["nvrtcGetCUBINSize"];
  int (*cubin)(void*, char*) = library["nvrtcGetCUBIN"];
};

const Nvrtc& nvrtc() {
  static const Nvrtc kApi{toolkit_library("libnvrtc")};
  return kApi;
}

using Version = std::pair<int, int>;

Version version() {
  Version major_minor;
  nvrtc().version(&major_minor.first, &major_minor.second);
  return major_minor;
}

/// Zeros where there is none.
Version version_if_any() try { return version(); } catch (const Error&) {
  return {};
}

std::string version_text(Version of) { return fmt::format("nvrtc {}.{}", of.first, of.second); }

struct Prebuilt {
  std::filesystem::path folder;
  Version compiler;
};
/// Never freed, as another thread may be reading it.
std::atomic<const Prebuilt*> prebuilt{nullptr};

std::vector<std::string> options_for(const Program& program, const std::string& architecture) {
  // wgmma and setmaxnreg exist only in the architecture-specific target.
  std::vector<std::string> options{"--std=c++20", "--device-as-default-execution-space",
                                   "--ptxas-options=-v",
                                   "-arch=" + architecture + (architecture == "sm_90" ? "a" : "")};
  for (const auto& [name, value] : program.defines) {
    options.push_back(fmt::format("-D{}={}", name, value));
  }
  return options;
}

std::string first_error(std::string_view log) {
  for (const std::string_view line : split(log, '\n')) {
    if (line.find("error") != std::string::npos || line.find("fatal") != std::string::npos) {
      return std::string(trim(line));
    }
  }
  return std::string(trim(log));
}

/// An entry is the cubin's fingerprint, then the cubin: the driver can crash on a damaged one.
class CubinCache {
 public:
  static CubinCache& instance() {
    static CubinCache cache;
    return cache;
  }

  /// Relative to the cache folder, or the whole path of a sound prebuilt entry.
  static std::string name_of(const Program& program, const std::string& architecture) {
    const std::string key = Fingerprint().add(architecture).add(code_fingerprint(program)).text();
    const auto name = [&](Version of) {
      return fmt::format("cubins/{}.{}-{}", of.first, of.second, key);
    };
    if (const Prebuilt* const shipped = prebuilt) {
      std::string path = shipped->folder / name(shipped->compiler);
      if (saved(path)) return path;
    }
    return name(version());
  }

  /// These two take no mutex, so a forked child may call them.
  static std::optional<std::string> saved(const std::string& name) {
    const std::size_t seal_bytes = seal("").size();
    const auto entry = read_cached(name);
    if (!entry || entry->size() <= seal_bytes) return std::nullopt;
    std::string cubin = entry->substr(seal_bytes);
    return entry->starts_with(seal(cubin)) ? std::optional(std::move(cubin)) : std::nullopt;
  }
  static bool save(const std::string& name, const std::string& cubin) {
    return write_cached(name, seal(cubin) + cubin);
  }

  std::optional<std::string> find(const std::string& name) {
    if (auto cubin = saved(name)) return cubin;
    const std::scoped_lock lock(mutex_);
    const auto kept = unsaved_.find(name);
    return kept == unsaved_.end() ? std::nullopt : std::optional(kept->second);
  }

  void keep(const std::string& name, const std::string& cubin) {
    if (save(name, cubin)) return;
    const std::scoped_lock lock(mutex_);
    unsaved_[name] = cubin;
  }

 private:
  static std::string seal(std::string_view cubin) { return Fingerprint().add(cubin).text(); }

  std::mutex mutex_;
  /// What the cache folder refused, so that a read-only one does not make anything compile twice.
  std::map<std::string, std::string> unsaved_;
};

}  // namespace

std::string compiler_version() { return version_text(version()); }

bool use_prebuilt(const std::filesystem::path& folder, int driver_major) {
  std::error_code absent;
  const std::filesystem::directory_iterator first(folder / "cubins", absent);
  Version compiler;
  const bool usable = first != end(first) &&
                      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
                      std::sscanf(first->path().filename().c_str(), "%3d.%3d-", &compiler.first,
                                  &compiler.second) == 2 &&
                      compiler.first <= driver_major;
  prebuilt = usable ? new Prebuilt{absolute(folder), compiler} : nullptr;
  return usable;
}

std::string compiler_of(bool shipped) {
  const Prebuilt* const used = shipped ? prebuilt.load() : nullptr;
  const Version compiler = used != nullptr ? used->compiler : version_if_any();
  return compiler == Version() ? "" : version_text(compiler);
}

Compilation compile(const Program& program, const std::string& architecture) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : program.headers) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  std::vector<std::string> options = options_for(program, architecture);
  // From 12.9 NVRTC keeps a cache of its own through the driver, which a forked child may not call.
  if (version() >= std::pair{12, 9}) options.emplace_back("--no-cache");
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());

  void* handle = nullptr;
  if (api.create(&handle, program.source.c_str(), (program.entry + ".cu").c_str(),
                 static_cast<int>(names.size()), texts.data(), names.data()) != 0) {
    fail("NVRTC refused the source of {}", quote(program.entry));
  }
  const int status = api.compile(handle, static_cast<int>(arguments.size()), arguments.data());
  const auto read = [&](auto* size_of, auto* copy) {
    std::size_t size = 0;
    size_of(handle, &size);
    std::string bytes(size, '\0');
    if (size > 0) copy(handle, bytes.data());
    return bytes;
  };
  Compilation result{read(api.cubin_size, api.cubin), read(api.log_size, api.log)};
  api.destroy(&handle);
  std::erase(result.log, '\0');
  if (status != 0) fail("{}", first_error(result.log));
  return result;
}

std::string code_fingerprint(const Program& program) {
  Fingerprint fingerprint;
  fingerprint.add(program.source);
  for (const auto& [name, text] : program.headers) fingerprint.add(name).add(text);
  for (const std::string& option : options_for(program, "")) fingerprint.add(option);
  return fingerprint.text();
}

std::string cached_cubin(const Program& program, const std::string& architecture) {
  const std::string name = CubinCache::name_of(program, architecture);
  if (auto cubin = CubinCache::instance().find(name)) return std::move(*cubin);
  const CacheLock lock(name);
  if (auto cubin = CubinCache::instance().find(name)) return std::move(*cubin);
  std::string cubin = compile(program, architecture).cubin;
  CubinCache::instance().keep(name, cubin);
  return cubin;
}

void compile_in_parallel(std::span<const Program> programs, const std::string& architecture,
                         const std::function<bool(std::size_t, const Failure&)>& finished,
                         double timeout_s) {
  std::vector<std::string> names;
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < programs.size(); ++i) {
    names.push_back(CubinCache::name_of(programs[i], architecture));
    if (!CubinCache::instance().find(names[i])) {
      missing.push_back(i);
    } else if (!finished(i, {})) {
      return;
    }
  }
  run_in_processes(
      missing.size(), std::chrono::milliseconds(static_cast<std::int64_t>(timeout_s * 1000)),
      [&](std::size_t job) {
        const std::string& name = names[missing[job]];
        const CacheLock lock(name);
        if (CubinCache::saved(name)) return std::string();
        // The parent gets only what the cache folder refuses.
        const std::string cubin = compile(programs[missing[job]], architecture).cubin;
        return CubinCache::save(name, cubin) ? std::string() : cubin;
      },
      [&](std::size_t job, const JobResult& result) {
        if (result.ending == JobResult::Ending::returned && !result.bytes.empty()) {
          CubinCache::instance().keep(names[missing[job]], result.bytes);
        }
        return finished(missing[job], compile_failure(result));
      });
}

}  // namespace wavetune::detail
