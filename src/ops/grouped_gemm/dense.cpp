#include "ops/grouped_gemm/dense.hpp"

#include "ops/grouped_gemm/launch.hpp"

namespace wavetune::detail {

void run_swiglu_gemm(Runner& runner, const GemmCall& x, Stream stream) {
  validate_gemm(x);
  if (x.b_scales.data != nullptr) reject("the dense SwiGLU product takes no FP8");
  if (x.m == 0) return;
  const GroupedGemmArguments product{x.a, x.b,    x.c,  nullptr, 1,     x.m,  x.n,
                                     x.k, x.type, true, x.lda,   x.ldb, x.ldc};
  validate_grouped_size(product);
  validate_grouped_span(product);
  const auto [kernel, variant] = runner.pick(problem_of(product, x.config));
  launch_grouped_gemm(kernel, variant.as<GroupedVariant>(), product, stream,
                      {.bias = x.bias, .rounded = grouped_kernel::Rounded::products});
}

}  // namespace wavetune::detail
