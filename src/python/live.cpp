// Learning from live calls. In Python a config is its text.

#include <nanobind/stl/map.h>

#include "python/convert.hpp"
#include "tune/live_kernel.hpp"

namespace wavetune::python {
namespace {

using detail::LiveCall;
using detail::LiveKernel;
using detail::LiveStudy;
using Sizes = std::vector<std::int64_t>;

/// A dict from configs to numbers, by the study's indices.
template <typename Number>
std::vector<Number> by_index(LiveStudy& study, const nb::dict& numbers) {
  std::vector<Number> values;
  for (const auto [config, number] : numbers) {
    const std::size_t index = study.index_of(nb::cast<std::string>(config));
    values.resize(std::max(values.size(), index + 1));
    values[index] = nb::cast<Number>(number);
  }
  return values;
}

LiveCall call_of(LiveStudy& study, Sizes sizes, const nb::dict& blocks) {
  return {std::move(sizes), by_index<std::int64_t>(study, blocks)};
}

nb::list texts(const LiveStudy& study, const std::vector<std::size_t>& configs) {
  nb::list found;
  for (const std::size_t config : configs) found.append(study.configs()[config]);
  return found;
}

template <auto Question>
nb::list configs_for(LiveStudy& study, Sizes sizes, const nb::dict& blocks, const nb::dict& prior) {
  const LiveCall call = call_of(study, std::move(sizes), blocks);
  return texts(study, (study.*Question)(call, by_index<double>(study, prior)));
}

nb::dict predict_us(LiveStudy& study, Sizes sizes, const nb::dict& blocks) {
  const std::vector<double> times_us = study.predict_us(call_of(study, std::move(sizes), blocks));
  nb::dict known;
  for (std::size_t config = 0; config < times_us.size(); ++config) {
    if (times_us[config] > 0) known[study.configs()[config].c_str()] = times_us[config];
  }
  return known;
}

void observe(LiveStudy& study, Sizes sizes, const nb::dict& blocks, const std::string& config,
             double us, int resident) {
  study.observe({call_of(study, std::move(sizes), blocks), study.index_of(config), us, resident});
}

detail::LiveSubject subject_of(const std::string& name, const std::string& code,
                               nb::handle device) {
  return {name, code, device_from(device)};
}

}  // namespace

void bind_live(nb::module_& module) {
  nb::class_<LiveStudy>(module, "LiveStudy")
      .def("ask", &configs_for<&LiveStudy::ask>)
      .def("ranking", &configs_for<&LiveStudy::ranking>)
      .def("predict_us", &predict_us)
      .def("observe", &observe)
      .def("note",
           [](LiveStudy& self, Sizes sizes, const nb::dict& blocks) {
             self.note(call_of(self, std::move(sizes), blocks));
           })
      .def("budget_left", &LiveStudy::budget_left)
      .def("can_compare", &LiveStudy::can_compare)
      .def("winners", [](const LiveStudy& self) { return texts(self, self.winners()); });
  nb::class_<detail::LiveSubject>(module, "LiveSubject")
      .def(nb::new_(&subject_of))
      .def("table_name", &detail::LiveSubject::table_name)
      .def("learning",
           [](const detail::LiveSubject& self, const std::string& toolchain, bool keep) {
             std::optional<detail::LiveJournal> journal;
             if (keep) journal.emplace(self, toolchain);
             return LiveKernel(self.device.sms, std::move(journal));
           });
  nb::class_<LiveKernel>(module, "LiveKernel")
      .def("study", &LiveKernel::study, nb::rv_policy::reference_internal)
      .def("nearest", &LiveKernel::nearest, nb::rv_policy::reference_internal)
      .def("sync", &LiveKernel::sync);
  module.def("read_frozen_table", [](const std::filesystem::path& path) {
    return LiveKernel(detail::read_frozen_table(path));
  });
  module.def("kind_distance", &detail::distance);
  module.def("resident_blocks", [](nb::handle device, int registers, int shared_bytes, int warps) {
    return resident_blocks(device_from(device), {registers, shared_bytes}, warps);
  });
}

}  // namespace wavetune::python
