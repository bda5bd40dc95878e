#include "wavetune/tune.hpp"

#include "cuda/cuda_measurer.hpp"
#include "cuda/driver.hpp"
#include "cuda/isolation.hpp"
#include "measure/supervisor.hpp"
#include "measure/worker.hpp"
#include "tune/tuner.hpp"

namespace wavetune {
namespace detail {

Device peek_device() {
  return driver_started() ? current_device() : read_in_child([] { return device_at(0); });
}

std::unique_ptr<Measurer> supervised_measurer(const CudaKernel& kernel, const TuneOptions& options,
                                              bool remembers) {
  const CandidatesMaker here = [kernel, options] {
    return std::make_unique<CudaMeasurer>(kernel, options.cold_weights, options.memory_limit_bytes,
                                          options.compile_timeout_s);
  };
  const CandidatesMaker in_worker = [kernel, here, limit_s = options.kernel_timeout_s] {
    const auto main = [&](const Channel& channel) { serve(channel, here, limit_s); };
    return connect_to(std::make_shared<ChildProcess>(main), kernel.family, kernel.configs);
  };
  const bool can_fork = !driver_started();
  return std::make_unique<Supervisor>(
      can_fork ? in_worker : here,
      Supervisor::Policy{
          .in_worker = can_fork, .remembers = remembers, .timeouts = timeouts_of(options)});
}

}  // namespace detail

TuneResult tune(const CudaKernel& kernel, const TuneOptions& options) {
  detail::validate_options(options, kernel.family);
  return detail::run_tuner(*detail::supervised_measurer(kernel, options, true), options);
}

}  // namespace wavetune
