#include "cuda/shared_library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <vector>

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

SharedLibrary::SharedLibrary(std::initializer_list<const char*> names) {
  for (const std::string& prefix : search_prefixes()) {
    for (const char* name : names) {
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

}  // namespace wavetune::detail
