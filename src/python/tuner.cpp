#include "tune/tuner.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>

#include "fit/fit.hpp"
#include "measure/simulator/sim_measurer.hpp"
#include "measure/supervisor.hpp"
#include "moe_file/comparison.hpp"
#include "python/convert.hpp"
#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"
#include "store/table_file.hpp"

namespace wavetune::python {
namespace {

using Paths = std::vector<std::filesystem::path>;

nb::tuple run(detail::Measurer& measurer, nb::handle settings) {
  TuneOptions options = options_from(settings);
  const nb::object listener = settings.attr("progress");
  options.progress = [&](const Progress& progress) {
    check_signals();
    const nb::gil_scoped_acquire acquire;
    if (!listener.is_none()) {
      listener(std::string(progress.stage), progress.done, progress.seconds_left);
    }
  };
  const TuneResult result = [&] {
    const nb::gil_scoped_release release;
    return detail::run_tuner(measurer, options);
  }();
  nb::list dropped;
  for (const DroppedConfig& entry : result.dropped) {
    dropped.append(nb::make_tuple(to_python(entry.config), entry.reason));
  }
  return nb::make_tuple(to_json(detail::table_of(result.selector)), dropped, result.warnings,
                        result.new_shapes, result.reused_shapes, result.elapsed_s);
}

/// A table of `like`'s family, device and provenance.
std::string fit_like(const detail::Table& like, const Paths& paths, nb::handle settings,
                     const std::vector<std::string>& given = {}) {
  const FitOptions options = options_from(settings);
  const nb::gil_scoped_release release;
  detail::Table table = detail::fit_and_cross_validate(
      detail::read_given_parts(paths, like.family, given), like.device, options);
  table.provenance = like.provenance;
  return to_json(table);
}

}  // namespace

void bind_tuner(nb::module_& module) {
  module.def("tune", [](detail::Supervisor& supervisor, nb::handle options) {
    return run(supervisor, options);
  });
  module.def("tune_simulated",
             [](nb::handle family, const std::string& device, nb::handle options) {
               detail::SimMeasurer measurer(family_from(family), device,
                                            options_from(options).memory_limit_bytes);
               return run(measurer, options);
             });
  module.def("fit", [](const Paths& paths, nb::handle family, nb::handle device, nb::handle options,
                       const std::vector<std::string>& given) {
    detail::Table like;
    like.family = family_from(family);
    like.device = device_from(device);
    return fit_like(like, paths, options, given);
  });
  module.def("refit", [](const Paths& paths, std::string table, nb::handle options) {
    return fit_like(detail::parse_table(std::move(table)), paths, options);
  });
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
