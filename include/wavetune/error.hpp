#pragma once

#include <stdexcept>

namespace wavetune {

/// Everything that WaveTune throws. The message names the cause and, where there is one, the
/// remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller's arguments or files are at fault, not the machine.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace wavetune
