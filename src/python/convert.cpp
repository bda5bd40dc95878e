#include "python/convert.hpp"

#include "family/shapes.hpp"

namespace wavetune::python {
namespace {

template <typename Integer = int>
Integer integer_field(nb::handle owner, const char* name, std::int64_t least,
                      Integer most = std::numeric_limits<Integer>::max()) {
  const std::int64_t value = integer_from(owner.attr(name), name);
  if (value < least || value > most) {
    detail::reject("{} must be from {} to {}, not {}", name, least, most, value);
  }
  return static_cast<Integer>(value);
}

nb::object public_type(const char* name) { return nb::module_::import_("wavetune").attr(name); }

}  // namespace

std::int64_t integer_from(nb::handle value, std::string_view what) {
  const std::int64_t number = PyLong_AsLongLong(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    detail::reject("{} must be an integer of 64 bits, not {:.60}", what, nb::repr(value).c_str());
  }
  return number;
}

Family family_from(nb::handle family) {
  Family result{detail::family_kind(field<std::string>(family, "kind")),
                {},
                field<std::string>(family, "blocks"),
                field<std::string>(family, "loops"),
                field<std::string>(family, "bytes")};
  for (const nb::handle dimension : family.attr("dimensions")) {
    const auto name = field<std::string>(dimension, "name");
    const auto part = [&](const char* key) {
      return integer_from(dimension.attr(key), fmt::format("the {} of {}", key, name));
    };
    result.dimensions.push_back({name, part("min"), part("max"), part("multiple")});
  }
  detail::validate_family(result);
  return result;
}

detail::Device device_from(nb::handle device) {
  return {field<std::string>(device, "name"),
          field<std::string>(device, "architecture"),
          integer_field(device, "sms", 1, 100'000),
          integer_field(device, "warp_threads", 1),
          integer_field(device, "threads_per_sm", 1),
          integer_field(device, "blocks_per_sm", 1),
          integer_field(device, "registers_per_sm", 1),
          integer_field(device, "shared_bytes_per_sm", 0),
          integer_field(device, "shared_bytes_per_block", 0),
          integer_field(device, "l2_bytes", 0, INT64_MAX)};
}

Config config_from(nb::handle mapping) {
  Config config;
  for (const nb::handle key : mapping) {
    const std::string name = nb::str(key).c_str();
    const nb::object value = mapping[key];
    if (nb::isinstance<nb::str>(value)) {
      config.set(name, nb::cast<std::string>(value));
    } else {
      config.set(name, integer_from(value, fmt::format("the parameter {}, unless text,", name)));
    }
  }
  return config;
}

std::vector<Config> configs_from(nb::handle mappings) {
  std::vector<Config> configs;
  for (const nb::handle mapping : mappings) configs.push_back(config_from(mapping));
  return configs;
}

TuneOptions options_from(nb::handle options) {
  TuneOptions result;
  result.model = field<std::string>(options, "model") == "bilinear" ? Model::bilinear : Model::wave;
  result.pins = config_from(options.attr("pins"));
  result.max_configs = integer_field(options, "max_configs", 1, 1024);
  for (const auto& [shape, weight] :
       field<std::vector<std::tuple<Shape, double>>>(options, "shapes")) {
    result.workload.push_back({shape, weight});
  }
  if (const auto prior = field<std::string>(options, "prior"); !prior.empty())
    result.prior = Selector::from_json(prior);
  result.budget_s = field<double>(options, "budget_s");
  result.memory_limit_bytes = integer_field(options, "memory_limit_bytes", 1, INT64_MAX);
  result.kernel_timeout_s = field<double>(options, "kernel_timeout_s");
  result.compile_timeout_s = field<double>(options, "compile_timeout_s");
  result.fresh = field<bool>(options, "fresh");
  result.recording = field<std::optional<std::filesystem::path>>(options, "recording").value_or("");
  result.seed = integer_field(options, "seed", 0);
  return result;
}

nb::dict to_python(const Config& config) {
  nb::dict result;
  for (const auto& [name, value] : config.entries()) result[name.c_str()] = value;
  return result;
}

nb::object to_python(const Family& family) {
  nb::list dimensions;
  for (const auto& [name, min, max, multiple] : family.dimensions) {
    dimensions.append(public_type("Dimension")(name, min, max, multiple));
  }
  return public_type("Family")(detail::descriptor_of(family).name, nb::tuple(dimensions),
                               family.blocks, family.loops, family.bytes);
}

nb::object to_python(const detail::Device& device) {
  return public_type("Device")(device.name, device.sms, device.architecture, device.warp_threads,
                               device.threads_per_sm, device.blocks_per_sm, device.registers_per_sm,
                               device.shared_bytes_per_sm, device.shared_bytes_per_block,
                               device.l2_bytes);
}

nb::object to_python(const Score& score) {
  return public_type("Score")(score.geomean, score.p95, score.worst, score.shapes, score.unmeasured,
                              score.failed);
}

}  // namespace wavetune::python
