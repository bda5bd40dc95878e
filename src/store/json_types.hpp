// The JSON form of the structs that both a table's file and a worker's messages hold.
#pragma once

#include <nlohmann/json.hpp>

#include "base/device.hpp"
#include "select/provenance.hpp"

namespace wavetune::detail {

// NOLINTBEGIN: the macros' expansions are not ours to tidy.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Device, name, architecture, sms, warp_threads, threads_per_sm,
                                   blocks_per_sm, registers_per_sm, shared_bytes_per_sm,
                                   shared_bytes_per_block, l2_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Provenance, kernel, kernel_fingerprint, compiler, cache_policy,
                                   timer)
// NOLINTEND

}  // namespace wavetune::detail
