// What the bindings of the built-in kernels share: addresses that come as integers, and contexts.
#pragma once

#include <cstdint>

#include "cuda/driver.hpp"
#include "wavetune/program.hpp"

namespace wavetune::python {

using Address = std::uintptr_t;

template <typename T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Makes a context current, and afterwards puts back the one that was.
class ContextGuard {
 public:
  explicit ContextGuard(void* context) {
    detail::check(detail::driver().get_context(&previous_), "reading the current context");
    if (previous_ == context) {
      previous_ = nullptr;
    } else {
      detail::check(detail::driver().set_context(context), "switching to a GPU");
    }
  }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() {
    if (previous_ != nullptr) detail::driver().set_context(previous_);
  }

 private:
  void* previous_ = nullptr;
};

inline void* primary_context(int device) {
  void* context = nullptr;
  detail::check(detail::driver().retain_primary_context(&context, device), "opening a GPU");
  return context;
}

}  // namespace wavetune::python
