// wavetune._core. Its contracts are in python/wavetune/_core.pyi.

#include "family/sampler.hpp"
#include "measure/simulator/gpu.hpp"
#include "python/convert.hpp"
#include "select/table.hpp"
#include "store/cache_lock.hpp"
#include "store/files.hpp"
#include "store/recording_file.hpp"

namespace wavetune::python {
namespace {

void bind_errors(nb::module_& module) {
  const nb::exception<Error> error(module, "Error");
  // Made by hand for its two bases.
  static PyObject* const kInputError = PyErr_NewException(
      "wavetune.InputError", nb::make_tuple(error, nb::handle(PyExc_ValueError)).ptr(), nullptr);
  module.attr("InputError") = nb::handle(kInputError);
  error.attr("__module__") = "wavetune";
  // A message may hold a file's name that is not UTF-8, which only PyErr_Format lets through.
  const auto translate = [](const std::exception_ptr& thrown, void* error_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const InputError& problem) {
      PyErr_Format(kInputError, "%s", problem.what());
    } catch (const Error& problem) {
      PyErr_Format(static_cast<PyObject*>(error_type), "%s", problem.what());
    }
  };
  nb::register_exception_translator(translate, error.ptr());
}

nb::object with_lock(const std::string& name, const nb::callable& work) {
  const nb::gil_scoped_release release;
  const detail::CacheLock lock(name, check_signals);
  const nb::gil_scoped_acquire acquire;
  return work();
}

void bind_families(nb::module_& module) {
  module.def("built_in_family", [](const std::string& name) {
    return to_python(detail::built_in_family(detail::family_kind(name)));
  });
  module.def("validate_family", [](nb::handle family) { family_from(family); });
  module.def("validate_configs", [](nb::handle family, nb::handle mappings) {
    detail::validate_configs(family_from(family), configs_from(mappings));
  });
  module.def("parameter_name", [](nb::handle family, const std::string& name) {
    return detail::parameter_name(family_from(family), name);
  });
  module.def("sample_shapes", [](nb::handle family, std::size_t count, std::uint64_t seed) {
    detail::ShapeSampler sampler(family_from(family), seed);
    std::vector<Shape> shapes(count);
    for (Shape& shape : shapes) shape = sampler.anywhere();
    return shapes;
  });
  module.def("footprint_bytes", [](const std::string& kind, const Shape& shape) {
    return detail::SimulatedGpu::footprint_bytes(detail::built_in_family(detail::family_kind(kind)),
                                                 shape);
  });
  module.def("mend", [](const std::string& kind, detail::Point point) {
    detail::descriptor_of(detail::family_kind(kind)).mend(point);
    return point;
  });
  module.def("family_descriptor", [](const std::string& kind) {
    constexpr std::array kRoles{"load", "count", "width", "compiled", "flag"};
    const detail::FamilyDescriptor& descriptor = detail::descriptor_of(detail::family_kind(kind));
    nb::dict roles, fallbacks, tile;
    for (const auto& [range, role, least, fallback] : descriptor.dimensions) {
      roles[range.name.c_str()] = kRoles.at(static_cast<std::size_t>(role));
      if (fallback) fallbacks[range.name.c_str()] = *fallback;
    }
    for (const auto& parameter : descriptor.tile)
      tile[std::string(parameter.name).c_str()] = parameter.required;
    return nb::make_tuple(descriptor.list_column, roles, fallbacks, tile);
  });
}

}  // namespace
}  // namespace wavetune::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace wavetune;
  // A program may well keep a Selector until the interpreter is gone.
  nanobind::set_leak_warnings(false);
  module.attr("version") = WAVETUNE_VERSION;
  python::bind_errors(module);
  python::bind_families(module);
  python::bind_call_key(module);
  python::bind_kernels(module);
  python::bind_live(module);
  python::bind_measure(module);
  python::bind_selector(module);
  python::bind_tuner(module);
  module.def("named_device",
             [](const std::string& name) { return python::to_python(detail::named_device(name)); });
  module.def("chip_name",
             [](nanobind::handle device) { return chip_name(python::device_from(device)); });
  module.def("with_lock", &python::with_lock);
  module.def("cache_folder", &detail::cache_folder);
  module.def("require_writable", &detail::require_writable);
  module.def("write_file", [](const std::filesystem::path& path, const nanobind::bytes& bytes) {
    detail::write_file(path, {bytes.c_str(), bytes.size()});
  });
  module.def("write_cached", &detail::write_cached);
}
