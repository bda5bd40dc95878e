#include "ops/gemm/table.hpp"

#include "select/fail.hpp"

namespace wavetune::detail {

std::vector<GemmVariant> variants_of(const Selector& selector, const Device& device) {
  std::vector<GemmVariant> variants;
  try {
    if (selector.family().kind != Family::Kind::gemm) reject("its family is not gemm");
    for (const Config& config : selector.configs()) {
      variants.push_back(GemmVariant::from(config));
      if (const std::string reason = variants.back().obstacle(device); !reason.empty()) {
        reject("[{}] cannot run: {}", to_string(config), reason);
      }
    }
  } catch (const InputError& error) {
    reject("the table is not for the built-in GEMM: {}; make one with `wavetune tune gemm`",
           error.what());
  }
  return variants;
}

}  // namespace wavetune::detail
