// NVIDIA's libraries are opened on first use, so that WaveTune loads on machines without them.
#pragma once

#include <initializer_list>
#include <string>

namespace wavetune::detail {

/// Never closed: the libraries run threads and exit handlers of their own.
class SharedLibrary {
 public:
  /// Tries each name on the loader's path, then under $CUDA_HOME, $CUDA_PATH and /usr/local/cuda.
  explicit SharedLibrary(std::initializer_list<const char*> names);

  [[nodiscard]] bool found() const { return handle_ != nullptr; }

  /// Converts to any function pointer: `int (*init)(unsigned) = library["cuInit"];`.
  struct Symbol {
    void* address;
    template <typename Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }
  };

  /// Throws Error if the library lacks the symbol.
  Symbol operator[](const char* symbol) const;

 private:
  void* handle_ = nullptr;
  std::string path_;
};

}  // namespace wavetune::detail
