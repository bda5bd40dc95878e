#pragma once

#include <vector>

#include "ops/gemm/variant.hpp"
#include "wavetune/selector.hpp"

namespace wavetune::detail {

/// The table's configs as variants of the built-in GEMM. Throws InputError if the table is for
/// another kernel, or has a config that cannot run on the device.
std::vector<GemmVariant> variants_of(const Selector& selector, const Device& device);

}  // namespace wavetune::detail
