#include "tune/tuner.hpp"

#include <nanobind/stl/function.h>

#include "fit/fit.hpp"
#include "measure/simulator/sim_measurer.hpp"
#include "python/convert.hpp"
#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"
#include "store/table_file.hpp"
#include "tune/fault_log.hpp"

namespace wavetune::python {
namespace {

using Paths = std::vector<std::filesystem::path>;

/// Asks a Python object, which `Measurer` in _tune.py describes. The tuner runs without the GIL.
class PythonMeasurer final : public detail::Measurer {
 public:
  explicit PythonMeasurer(nb::handle self) : self_(self) {
    const auto stamp = field<std::vector<std::string>>(self, "provenance");
    subject_ = {family_from(self.attr("family")),
                device_from(self.attr("device")),
                {stamp.at(0), stamp.at(1), stamp.at(2), stamp.at(3), stamp.at(4)},
                {}};
    for (const nb::handle config : self.attr("configs")) {
      subject_.configs.push_back(config_from(config));
    }
  }

  [[nodiscard]] const detail::Subject& subject() const override { return subject_; }

  std::vector<detail::ConfigStatus> prepare(std::span<const std::size_t> configs,
                                            const KeepGoing& keep_going) override {
    using Row = std::tuple<std::size_t, std::string, int, int>;
    std::vector<detail::ConfigStatus> outcomes;
    for (const auto& [config, failure, registers, shared_bytes] :
         ask<std::vector<Row>>("prepare", listed(configs), keep_going)) {
      outcomes.push_back(
          {config,
           {registers, shared_bytes, 0},
           {failure.empty() ? detail::Failure::Kind::none : detail::Failure::Kind::compile_error,
            failure}});
    }
    return outcomes;
  }

  [[nodiscard]] bool fits(const Shape& shape) const override { return ask<bool>("fits", shape); }

  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override {
    std::vector<double> latencies_us;
    for (const std::optional<double>& latency_us :
         ask<std::vector<std::optional<double>>>("measure", shape, listed(configs), repeats)) {
      latencies_us.push_back(latency_us.value_or(detail::kSkipped));
    }
    return latencies_us;
  }

  [[nodiscard]] detail::Costs costs() const override { return {ask<double>("launch_s")}; }
  [[nodiscard]] double clock_s() const override { return ask<double>("clock_s"); }

 private:
  static std::vector<std::size_t> listed(std::span<const std::size_t> configs) {
    return {configs.begin(), configs.end()};
  }

  template <typename Answer, typename... Arguments>
  Answer ask(const char* method, const Arguments&... arguments) const {
    const nb::gil_scoped_acquire acquire;
    return nb::cast<Answer>(self_.attr(method)(arguments...));
  }

  nb::handle self_;
  detail::Subject subject_;
};

nb::tuple run(detail::Measurer& measurer, nb::handle settings) {
  TuneOptions options = options_from(settings);
  const nb::object listener = settings.attr("progress");
  options.progress = [&](const Progress& progress) {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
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
std::string fit_like(const detail::Table& like, const Paths& paths, nb::handle settings) {
  const FitOptions options = options_from(settings);
  const nb::gil_scoped_release release;
  detail::Table table = detail::fit_and_cross_validate(detail::read_recordings(paths, like.family),
                                                       like.device, options);
  table.provenance = like.provenance;
  return to_json(table);
}

}  // namespace

void bind_tuner(nb::module_& module) {
  module.def("tune", [](nb::handle self, nb::handle options) {
    PythonMeasurer measurer(self);
    return run(measurer, options);
  });
  module.def("log_fault", [](nb::handle self, nb::handle options, std::size_t config,
                             const std::string& failure) {
    const PythonMeasurer measurer(self);
    return detail::FaultLog(measurer.subject(), detail::timeouts_of(options_from(options)))
        .add(config, failure);
  });
  module.def("tune_simulated",
             [](nb::handle family, const std::string& device, nb::handle options) {
               detail::SimMeasurer measurer(family_from(family), device,
                                            options_from(options).memory_limit_bytes);
               return run(measurer, options);
             });
  module.def("fit",
             [](const Paths& paths, nb::handle family, nb::handle device, nb::handle options) {
               detail::Table like;
               like.family = family_from(family);
               like.device = device_from(device);
               return fit_like(like, paths, options);
             });
  module.def("refit", [](const Paths& paths, std::string table, nb::handle options) {
    return fit_like(detail::parse_table(std::move(table)), paths, options);
  });
}

}  // namespace wavetune::python
