#include "wavetune/family.hpp"

#include "family/shapes.hpp"

namespace wavetune {
namespace {

Family built_in(Family::Kind kind, std::vector<Dimension> dimensions) {
  return {kind, std::move(dimensions), {}, {}, {}};
}

}  // namespace

Family Family::gemm() {
  return built_in(Kind::gemm, {{"m", 1, 8192, 1}, {"n", 512, 32768, 64}, {"k", 512, 16384, 64}});
}

Family Family::grouped_gemm() {
  return built_in(
      Kind::grouped_gemm,
      {{"experts", 4, 256, 4}, {"rows", 2, 65536, 1}, {"n", 256, 16384, 64}, {"k", 256, 8192, 64}});
}

Family Family::attention() {
  return built_in(Kind::attention, {{"batch", 1, 32, 1},
                                    {"heads", 4, 64, 4},
                                    {"kv_heads", 1, 32, 1},
                                    {"q_len", 1, 8192, 1},
                                    {"kv_len", 8, 16384, 1},
                                    {"head_dim", 128, 128, 64},
                                    {"causal", 1, 1, 1}});
}

Family Family::custom(std::vector<Dimension> dimensions, std::string blocks, std::string loops,
                      std::string bytes) {
  Family family{Kind::custom, std::move(dimensions), std::move(blocks), std::move(loops),
                std::move(bytes)};
  detail::validate_family(family);
  return family;
}

}  // namespace wavetune
