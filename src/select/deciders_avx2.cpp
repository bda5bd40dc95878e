// Compiled with wider instructions than the rest. Put nothing else here: the linker could choose
// this file's copy of an inline function for callers on any CPU.
#include "select/deciders.hpp"

namespace wavetune::detail {

constexpr Deciders kAvx2Deciders = deciders_for<core::Floats8>("avx2");

}  // namespace wavetune::detail
