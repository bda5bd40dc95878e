// The parts of a tuned Triton kernel's launch that look at every argument.

#include "python/convert.hpp"

namespace wavetune::python {
namespace {

constexpr unsigned long long kAlignment = 16;

/// Never freed, as the interpreter may be gone by then.
struct Words {
  nb::handle one = interned("1");
  nb::handle aligned = interned("a multiple of 16");
  nb::handle unaligned = interned("not a multiple of 16");
  nb::handle base = interned("base");
  nb::handle block_shape = interned("block_shape");
  nb::handle data_ptr = interned("data_ptr");
  nb::handle dtype = interned("dtype");
  nb::handle shape = interned("shape");

  static nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }
};

const Words& words() {
  static const Words kWords;
  return kWords;
}

unsigned long long low_bits(nb::handle number) {
  const unsigned long long bits = PyLong_AsUnsignedLongLongMask(number.ptr());
  if (bits == ~0ULL && PyErr_Occurred() != nullptr) throw nb::python_error();
  return bits;
}

nb::object class_of(nb::handle number) {
  const unsigned long long bits = low_bits(number);
  if (bits == 1) return nb::borrow(words().one);
  return nb::borrow(bits % kAlignment == 0 ? words().aligned : words().unaligned);
}

nb::object kind_of(nb::handle value) {
  if (PyLong_CheckExact(value.ptr())) return class_of(value);
  if (PyTuple_Check(value.ptr())) {
    nb::list kinds;
    kinds.append(value.type());
    for (const nb::handle part : nb::borrow<nb::tuple>(value)) kinds.append(kind_of(part));
    return nb::tuple(kinds);
  }
  if (!value.is_none() && !PyFloat_CheckExact(value.ptr())) {
    if (const nb::object address = nb::getattr(value, words().data_ptr, {}); address.is_valid()) {
      return nb::make_tuple(value.attr(words().dtype), low_bits(address()) % kAlignment == 0);
    }
    if (nb::hasattr(value, words().block_shape)) {
      return nb::make_tuple(value.attr(words().base).attr(words().dtype), true);
    }
  }
  return nb::borrow(value.type());
}

struct KeyReader {
  nb::tuple exact;
  nb::tuple specialised;
  nb::tuple typed;
  /// Positions in the shape, and whether the value counts or only its class.
  std::vector<std::tuple<std::size_t, bool>> axes;

  [[nodiscard]] nb::tuple read(const nb::dict& arguments, const nb::tuple& shape) const {
    nb::list parts;
    for (const nb::handle name : exact) parts.append(arguments[name]);
    for (const nb::handle name : specialised) parts.append(kind_of(arguments[name]));
    for (const nb::handle name : typed) {
      const nb::object value = arguments[name];
      parts.append(PyLong_CheckExact(value.ptr()) ? nb::borrow(value.type()) : kind_of(value));
    }
    for (const auto& [position, fixed] : axes) {
      const nb::object size = shape[position];
      parts.append(fixed ? nb::int_(integer_from(size, "a dimension")) : class_of(size));
    }
    return nb::tuple(parts);
  }
};

/// Adds all that a pick can depend on: values, but for floats that are not compiled in, and each
/// tensor's shape, dtype and alignment.
void describe(nb::handle value, bool is_constexpr, nb::list& parts) {
  PyObject* const object = value.ptr();
  if (PyTuple_Check(object) || PyList_Check(object)) {
    parts.append(nb::len(value));
    for (const nb::handle part : value) describe(part, is_constexpr, parts);
  } else if (is_constexpr || PyLong_Check(object) || value.is_none()) {
    parts.append(value);
  } else if (PyFloat_Check(object) || PyCallable_Check(object) != 0) {
    parts.append(value.type());
  } else {
    parts.append(kind_of(value));
    const nb::object shape = nb::getattr(value, words().shape, nb::none());
    PyTuple_Check(shape.ptr()) ? parts.append(shape) : describe(shape, false, parts);
  }
}

struct CallReader {
  /// For each of the kernel's arguments, and then the constexprs' names.
  std::vector<bool> is_constexpr;
  nb::frozenset constexprs;

  [[nodiscard]] nb::tuple read(nb::handle device, const nb::tuple& positional,
                               const nb::dict& named) const {
    nb::list parts;
    parts.append(device);
    for (std::size_t i = 0; const nb::handle value : positional) {
      describe(value, i < is_constexpr.size() && is_constexpr[i], parts);
      ++i;
    }
    for (const auto [name, value] : named) {
      parts.append(name);
      describe(value, constexprs.contains(name), parts);
    }
    return nb::tuple(parts);
  }
};

}  // namespace

void bind_call_key(nb::module_& module) {
  nb::class_<CallReader>(module, "CallReader")
      .def(nb::init<std::vector<bool>, nb::frozenset>())
      .def("read", &CallReader::read);
  module.def("class_of", &class_of);
  module.def("kind_of", &kind_of, nb::arg().none());
  nb::class_<KeyReader>(module, "KeyReader")
      .def(nb::init<nb::tuple, nb::tuple, nb::tuple, decltype(KeyReader::axes)>())
      .def("read", &KeyReader::read);
}

}  // namespace wavetune::python
