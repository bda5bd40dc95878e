// Why a config cannot be used. Python sees the same type, as `_core.Failure`.
#pragma once

#include <string>

namespace wavetune::detail {

struct Failure {
  enum class Kind {
    none,
    /// The kernel's own rule leaves it out on every shape that was tried.
    pruned,
    /// It needs more threads, registers or shared memory than the GPU has.
    does_not_fit,
    compile_error,
    compiler_crash,
    compiler_hang,
    /// The driver or the kernel's launcher refuses it.
    launch_error,
    wrong_result,
    /// It ruined the GPU's context, or ended the process.
    fault,
    hang,
    /// The fault log has it from an earlier run.
    on_record,
  };

  /// What code goes by.
  Kind kind = Kind::none;
  /// What the user reads after the config's name, such as "does not compile: ...".
  std::string reason;

  explicit operator bool() const { return kind != Kind::none; }
};

}  // namespace wavetune::detail
