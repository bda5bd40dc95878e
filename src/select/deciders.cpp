#include "select/deciders.hpp"

namespace wavetune::detail {

std::vector<Deciders> usable_deciders() {
  std::vector<Deciders> usable{deciders_for<core::Floats4>("portable")};
#ifdef __x86_64__
  __builtin_cpu_init();  // A Selector may be a static object, made before the runtime does this.
  if (__builtin_cpu_supports("avx2")) usable.push_back(kAvx2Deciders);
  if (__builtin_cpu_supports("avx512f")) usable.push_back(kAvx512Deciders);
#endif
  return usable;
}

}  // namespace wavetune::detail
