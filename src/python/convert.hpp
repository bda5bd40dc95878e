// Between the core's types and the package's dataclasses, which are read by attribute.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/device.hpp"
#include "base/fail.hpp"
#include "wavetune/tune.hpp"

namespace wavetune::python {

namespace nb = nanobind;

/// Throws InputError, naming `what`, unless the value is an integer of 64 bits.
std::int64_t integer_from(nb::handle value, std::string_view what);

Family family_from(nb::handle family);
detail::Device device_from(nb::handle device);
Config config_from(nb::handle mapping);
std::vector<Config> configs_from(nb::handle mappings);
TuneOptions options_from(nb::handle options);

nb::dict to_python(const Config& config);
nb::object to_python(const Family& family);
nb::object to_python(const detail::Device& device);
nb::object to_python(const Score& score);

/// Throws InputError if the attribute is of another type.
template <typename Value>
Value field(nb::handle owner, const char* name) {
  const nb::object given = owner.attr(name);
  Value value{};
  if (!nb::try_cast(given, value))
    detail::reject("{} cannot be {:.80}", name, nb::repr(given).c_str());
  return value;
}

/// Throws what a signal's handler raises, such as KeyboardInterrupt. It takes the GIL.
inline void check_signals() {
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_call_key(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_live(nb::module_& module);
void bind_measure(nb::module_& module);
void bind_selector(nb::module_& module);
void bind_tuner(nb::module_& module);

}  // namespace wavetune::python
