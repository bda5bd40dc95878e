// Programs made from the device code under kernels/, which the build embeds.
#pragma once

#include <string>
#include <string_view>

#include "base/embedded.hpp"
#include "wavetune/program.hpp"

namespace wavetune::detail {

EmbeddedFiles kernel_files();

/// `file` is relative to kernels/. The program's headers are those that it includes, at any depth,
/// so that a change to one kernel leaves the fingerprints of the others alone.
Program embedded_program(std::string_view file, std::string entry);

/// A function of support/support.cu, with 256 threads in a block unless told otherwise.
CompiledKernel support_kernel(std::string entry, int threads = 256);

}  // namespace wavetune::detail
