// The built-in ops, on addresses and streams that come as integers.

#include <map>

#include "base/text.hpp"
#include "cuda/compiler.hpp"
#include "cuda/shared_library.hpp"
#include "ops/runner.hpp"
#include "python/convert.hpp"

namespace wavetune::python {
namespace {

constexpr std::size_t kMostFields = 64;

/// Makes a context current, and afterwards puts back the one that was.
class ContextGuard {
 public:
  explicit ContextGuard(void* context) {
    detail::check(detail::driver().get_context(&previous_), "reading the current context");
    if (previous_ == context) {
      previous_ = nullptr;
    } else {
      detail::check(detail::driver().set_context(context), "switching to a GPU");
    }
  }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() {
    if (previous_ != nullptr) detail::driver().set_context(previous_);
  }

 private:
  void* previous_ = nullptr;
};

struct BoundCall {
  void* context;
  std::shared_ptr<detail::Runner> runner;
  detail::BoundCall call;
  std::vector<std::string> fields;

  std::int64_t operator()(std::uintptr_t stream, const nb::args& values) const {
    if (values.size() != fields.size())
      detail::reject("the call takes {} numbers, not {}", fields.size(), values.size());
    std::array<detail::Number, kMostFields> numbers;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const nb::handle value = values[i];
      const bool real = PyFloat_Check(value.ptr());
      const std::int64_t integer = real ? 0 : integer_from(value, fields[i]);
      numbers.at(i) = {integer,
                       real ? PyFloat_AsDouble(value.ptr()) : static_cast<double>(integer)};
    }
    // A call may compile, or wait for room in the GPU's queue.
    const nb::gil_scoped_release release;
    const ContextGuard guard(context);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return call(*runner, {numbers.data(), fields.size()}, reinterpret_cast<Stream>(stream));
  }
};

/// All the ops on one GPU.
class Kernels {
 public:
  Kernels(int device, bool tuned) {
    detail::check(detail::driver().retain_primary_context(&context_, device), "opening a GPU");
    const ContextGuard guard(context_);
    for (const detail::Op* op : detail::all_ops()) {
      runners_[op] = tuned ? std::make_shared<detail::Runner>(*op)
                           : std::make_shared<detail::Runner>(*op, Untuned());
    }
  }

  [[nodiscard]] BoundCall bind(const std::string& name, const std::string& names) const {
    std::vector<std::string> fields;
    for (const std::string_view field : detail::split(names, ' ')) fields.emplace_back(field);
    for (const auto& [op, runner] : runners_) {
      const auto call = std::ranges::find(op->calls, name, &detail::OpCall::name);
      if (call != op->calls.end()) return {context_, runner, call->bind(fields), fields};
    }
    detail::reject("no op has a call {}", detail::quote(name));
  }

  void warm_up(int type, const std::optional<std::string>& only, nb::handle traits) const {
    const Config given = config_from(traits);
    const nb::gil_scoped_release release;
    const ContextGuard guard(context_);
    for (const auto& [op, runner] : runners_) {
      if (only ? op->name == *only
               : std::ranges::count(op->types, static_cast<DataType>(type)) > 0) {
        runner->warm_up(static_cast<DataType>(type), given);
      }
    }
  }

  /// One that was made with today's kernel.
  [[nodiscard]] bool has_table(int type, const std::string& name, nb::handle traits) const {
    const detail::Op* const op = detail::find_op(name);
    if (op == nullptr || op->family == nullptr)
      detail::reject("no op {} has tables", detail::quote(name));
    const detail::Runner& runner = *runners_.at(op);
    const Config all = op->target(runner.device(), config_from(traits)).traits;
    detail::Problem problem{static_cast<DataType>(type), {}, {}};
    for (std::size_t i = 0; i < op->traits.size(); ++i)
      problem.traits.at(i) = all.at(op->traits[i].name);
    const std::optional<detail::OpTable>& table = runner.table(problem);
    return table && std::ranges::count(table->differences, detail::Match::other_kernel,
                                       &detail::Difference::match) == 0;
  }

 private:
  void* context_ = nullptr;
  std::map<const detail::Op*, std::shared_ptr<detail::Runner>> runners_;
};

}  // namespace

void bind_kernels(nb::module_& module) {
  nb::class_<BoundCall>(module, "BoundCall").def("__call__", &BoundCall::operator());
  nb::class_<Kernels>(module, "Kernels")
      .def(nb::init<int, bool>())
      .def("bind", &Kernels::bind)
      .def("has_table", &Kernels::has_table)
      .def("warm_up", &Kernels::warm_up, nb::arg("type"), nb::arg("op") = nb::none(),
           nb::arg("traits") = nb::dict());
  module.def("use_prebuilt", [](const std::string& folder) {
    return detail::use_prebuilt(folder, detail::driver_cuda_major().value_or(0));
  });
  nb::dict types;
  for (const auto& traits : detail::kDataTypes)
    types[std::string(traits.name).c_str()] = types.size();
  module.attr("DATA_TYPES") = types;
}

}  // namespace wavetune::python
