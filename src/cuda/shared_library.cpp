#include "cuda/shared_library.hpp"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <cstdlib>

#include "base/fail.hpp"

namespace wavetune::detail {
namespace {

std::vector<std::string> search_prefixes() {
  std::vector<std::string> prefixes{""};
  for (const char* root : std::initializer_list<const char*>{
           std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
    if (root == nullptr || *root == '\0') continue;
    for (const char* folder : {"/lib64/", "/lib/", "/extras/CUPTI/lib64/"}) {
      prefixes.push_back(std::string(root) + folder);
    }
  }
  return prefixes;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::vector<std::string>& names) {
  for (const std::string& prefix : search_prefixes()) {
    for (const std::string& name : names) {
      path_ = prefix + name;
      handle_ = dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) return;
    }
  }
}

SharedLibrary::Symbol SharedLibrary::operator[](const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("{} has no {}; WaveTune needs CUDA 12.0 or newer", path_, symbol);
  return {address};
}

std::optional<int> driver_cuda_major() {
  const SharedLibrary driver({"libcuda.so.1"});
  if (!driver.found()) return std::nullopt;
  int (*const read_version)(int*) = driver["cuDriverGetVersion"];
  int version = 0;
  return read_version(&version) == 0 && version > 0 ? std::optional(version / 1000) : std::nullopt;
}

SharedLibrary toolkit_library(const std::string& stem) {
  const std::optional<int> driver = driver_cuda_major();
  std::vector<std::string> names;
  for (const int major : {13, 12}) {
    if (major <= driver.value_or(major)) names.push_back(fmt::format("{}.so.{}", stem, major));
  }
  if (names.empty()) fail("the driver is for CUDA {}; WaveTune needs CUDA 12 or newer", *driver);
  const SharedLibrary library(names);
  if (!library.found()) {
    fail("{} was not found; install the CUDA toolkit{} or set CUDA_HOME", fmt::join(names, " or "),
         driver ? fmt::format(" (the driver runs up to CUDA {})", *driver) : "");
  }
  return library;
}

}  // namespace wavetune::detail
