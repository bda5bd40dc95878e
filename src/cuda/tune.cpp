#include "wavetune/tune.hpp"

#include "cuda/cuda_measurer.hpp"
#include "tune/tuner.hpp"

namespace wavetune {

TuneResult tune(const CudaKernel& kernel, const TuneOptions& options) {
  detail::validate_options(options, kernel.family);
  detail::CudaMeasurer measurer(kernel, options.cold_weights, options.memory_limit_bytes);
  return detail::run_tuner(measurer, options);
}

}  // namespace wavetune
