// The wave model's decision, compiled for each vector width.
#pragma once

#include <tuple>
#include <vector>

#include "select/core/wave.hpp"

namespace wavetune::detail {

template <typename ShapeType>
using Decider = core::Choice (*)(const core::Band&, const ShapeType&);

struct Deciders {
  const char* name;
  std::tuple<Decider<core::Gemm>, Decider<core::Grouped>, Decider<core::Attention>,
             Decider<core::Custom>>
      by_shape;
};

template <typename V>
constexpr Deciders deciders_for(const char* name) {
  return {name,
          {core::decide<V, core::Gemm>, core::decide<V, core::Grouped>,
           core::decide<V, core::Attention>, core::decide<V, core::Custom>}};
}

extern const Deciders kAvx2Deciders;
extern const Deciders kAvx512Deciders;

/// Those that this CPU can run: the portable ones first, the widest last.
std::vector<Deciders> usable_deciders();

}  // namespace wavetune::detail
