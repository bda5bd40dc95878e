// NVIDIA's libraries are opened on first use, so that WaveTune loads on machines without them.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace wavetune::detail {

/// Never closed: the libraries run threads and exit handlers of their own.
class SharedLibrary {
 public:
  /// Tries each name on the loader's path, then under $CUDA_HOME, $CUDA_PATH and /usr/local/cuda.
  explicit SharedLibrary(const std::vector<std::string>& names);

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

/// The newest major version of CUDA that the driver runs, or nothing without a driver. Asking does
/// not initialise it, so a forked child can still use it.
std::optional<int> driver_cuda_major();

/// A library of the toolkit, such as "libnvrtc", in a major version that the driver runs. Throws
/// Error if there is none.
SharedLibrary toolkit_library(const std::string& stem);

}  // namespace wavetune::detail
