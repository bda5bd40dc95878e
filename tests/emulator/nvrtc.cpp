// A libnvrtc that has the real one stop at PTX, and gives that as the cubin.
#include <dlfcn.h>

#include <string>
#include <vector>

namespace {

template <typename... Arguments>
int real(const char* name, Arguments... arguments) {
  static void* const kLibrary = dlopen(WAVETUNE_NVRTC, RTLD_NOW | RTLD_DEEPBIND);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(kLibrary, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

/// A version of its own keeps its results apart from real cubins in the cache.
int nvrtcVersion(int* major, int* minor) {
  const int result = real(__func__, major, minor);
  *minor += 100;
  return result;
}
int nvrtcCreateProgram(void** program, const char* source, const char* name, int headers,
                       const char* const* texts, const char* const* names) {
  return real(__func__, program, source, name, headers, texts, names);
}
int nvrtcDestroyProgram(void** program) { return real(__func__, program); }
int nvrtcCompileProgram(void* program, int count, const char* const* given) {
  std::vector<const char*> options(given, given + count);
  for (const char*& option : options) {
    if (std::string_view(option).starts_with("-arch=")) option = "-arch=compute_90a";
  }
  return real(__func__, program, count, options.data());
}
int nvrtcGetProgramLogSize(void* program, std::size_t* size) {
  return real(__func__, program, size);
}
int nvrtcGetProgramLog(void* program, char* log) { return real(__func__, program, log); }
int nvrtcGetCUBINSize(void* program, std::size_t* size) {
  return real("nvrtcGetPTXSize", program, size);
}
int nvrtcGetCUBIN(void* program, char* ptx) { return real("nvrtcGetPTX", program, ptx); }
}
// NOLINTEND(readability-identifier-naming)
