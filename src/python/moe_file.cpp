#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>

#include "measure/supervisor.hpp"
#include "moe_file/comparison.hpp"
#include "python/convert.hpp"

namespace wavetune::python {

void bind_moe_file(nb::module_& module) {
  module.def("compare_configs",
             [](detail::Supervisor& supervisor, const std::vector<detail::Schedule>& baselines,
                const decltype(detail::ComparisonPlan::shortlist)& shortlist,
                std::int64_t most_tokens, const std::vector<std::int64_t>& held_out, double end_s) {
               const detail::Comparison found = compare_configs(
                   supervisor, {baselines, shortlist, most_tokens, held_out, end_s});
               return nb::make_tuple(found.schedule, found.keys, found.speedups, found.unmeasured);
             });
}

}  // namespace wavetune::python
