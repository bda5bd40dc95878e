// The measuring stack for Python: its candidates under the Supervisor, and the pool of processes.

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include <cerrno>

#include "measure/process_pool.hpp"
#include "measure/supervisor.hpp"
#include "measure/worker.hpp"
#include "python/convert.hpp"
#include "select/table.hpp"
#include "tune/tuner.hpp"

namespace wavetune::python {
namespace {

using detail::ChildProcess;
using detail::Failure;
using detail::Supervisor;
using Configs = std::vector<std::size_t>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

pid_t fork_interpreter() {
  const nb::gil_scoped_acquire acquire;
  PyOS_BeforeFork();
  const pid_t pid = fork();
  const int cause = errno;
  pid == 0 ? PyOS_AfterFork_Child() : PyOS_AfterFork_Parent();
  // What a collection would free may be on the GPU, which a forked child cannot use.
  if (pid == 0) PyGC_Disable();
  errno = cause;
  return pid;
}

detail::ProcessHooks interpreter_hooks() { return {fork_interpreter, check_signals}; }

/// Asks a Python object, which `Candidates` in _measure/candidates.py describes.
class PythonCandidates final : public detail::Candidates {
 public:
  PythonCandidates(nb::handle make, detail::Subject subject, bool in_worker)
      : subject_(std::move(subject)), in_worker_(in_worker) {
    in_python([&] {
      nb::object self = make();
      const auto stamp = field<std::vector<std::string>>(self, "provenance");
      subject_.provenance = {stamp.at(0), stamp.at(1), stamp.at(2), stamp.at(3), stamp.at(4)};
      subject_.device = device_from(self.attr("device"));
      self_ = std::move(self);
    });
  }

  void compile(std::span<const Build> builds, const OnCompiled& done) override {
    const std::function report = [&](std::size_t position, int registers, int shared_bytes,
                                     const Failure& failure) {
      return done(position, {registers, shared_bytes, 0}, failure);
    };
    in_python([&] { self_.attr("compile")(std::vector(builds.begin(), builds.end()), report); });
  }

  std::map<std::size_t, Failure> check(std::span<const std::size_t> configs) override {
    return ask<std::map<std::size_t, Failure>>("check", Configs(configs.begin(), configs.end()));
  }

  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override {
    return ask<std::vector<double>>("measure", shape, Configs(configs.begin(), configs.end()),
                                    repeats);
  }

  [[nodiscard]] std::map<std::size_t, Failure> failures() const override {
    return ask<std::map<std::size_t, Failure>>("failures");
  }
  [[nodiscard]] const detail::Subject& subject() const override { return subject_; }
  [[nodiscard]] bool notices_hangs() const override { return true; }
  [[nodiscard]] bool checks_together() const override { return true; }
  [[nodiscard]] bool fits(const Shape& shape) const override { return ask<bool>("fits", shape); }
  [[nodiscard]] detail::Costs costs() const override { return {ask<double>("launch_s")}; }

 private:
  /// Turns into C++ the exceptions that the Supervisor acts on, and those that leave a worker.
  void in_python(const std::function<void()>& work) const {
    const nb::gil_scoped_acquire acquire;
    try {
      work();
    } catch (const nb::python_error& error) {
      const auto is = [&](const char* type) {
        return error.matches(nb::module_::import_("wavetune._core").attr(type));
      };
      if (is("Fault")) {
        const auto [cause, config, hang] =
            field<std::tuple<std::string, std::size_t, bool>>(error.value(), "args");
        throw detail::Fault(cause, config, hang);
      }
      const std::string text = nb::str(error.value()).c_str();
      if (is("OutOfMemory")) throw detail::OutOfMemory(text);
      if (in_worker_ && is("InputError")) throw InputError(text);
      if (in_worker_ && is("Error")) throw Error(text);
      throw;
    }
  }

  template <typename Answer, typename... Arguments>
  Answer ask(const char* method, const Arguments&... arguments) const {
    Answer answer{};
    in_python([&] { answer = nb::cast<Answer>(self_.attr(method)(arguments...)); });
    return answer;
  }

  nb::object self_;
  detail::Subject subject_;
  bool in_worker_;
};

void make_supervisor(Supervisor* self, const nb::object& start, bool in_worker, nb::handle family,
                     nb::handle configs, nb::handle settings,
                     const std::function<double()>& clock_s, const Configs& fault_groups) {
  const detail::Subject subject{family_from(family), {}, {}, configs_from(configs)};
  const TuneOptions options = options_from(settings);
  detail::validate_options(options, subject.family);
  detail::validate_configs(subject.family, subject.configs);
  detail::CandidatesMaker maker = [=]() -> std::unique_ptr<detail::Candidates> {
    if (!in_worker) return std::make_unique<PythonCandidates>(start, subject, false);
    const auto worker = [&] {
      const nb::gil_scoped_acquire acquire;
      return nb::cast<std::shared_ptr<ChildProcess>>(start());
    };
    return connect_to(worker(), subject.family, subject.configs);
  };
  const nb::gil_scoped_release release;
  new (self) Supervisor(std::move(maker), {in_worker, "call tune(isolate=True)", true,
                                           detail::timeouts_of(options), fault_groups, clock_s});
}

void serve(int socket, nb::handle make) {
  const auto candidates = [&] {
    return std::make_unique<PythonCandidates>(make, detail::Subject{}, true);
  };
  detail::serve({socket}, candidates, /*kernel_timeout_s=*/0);
}

bool compile_in_processes(const std::vector<std::function<void()>>& jobs, double timeout_s,
                          const std::function<bool(std::size_t, Failure)>& finished) {
  const std::chrono::milliseconds limit(static_cast<std::int64_t>(timeout_s * 1000));
  const auto run = [&](std::size_t job) {
    jobs[job]();
    return std::string();
  };
  bool going = true;
  const auto report = [&](std::size_t job, const detail::JobResult& result) {
    return going = finished(job, compile_failure(result));
  };
  detail::run_in_processes(jobs.size(), limit, run, report, interpreter_hooks());
  return going;
}

void bind_failure(nb::module_& module) {
  using enum Failure::Kind;
  nb::enum_<Failure::Kind>(module, "FailureKind")
      .value("none", none)
      .value("pruned", pruned)
      .value("does_not_fit", does_not_fit)
      .value("compile_error", compile_error)
      .value("compiler_crash", compiler_crash)
      .value("compiler_hang", compiler_hang)
      .value("launch_error", launch_error)
      .value("wrong_result", wrong_result)
      .value("fault", fault)
      .value("hang", hang)
      .value("on_record", on_record);
  nb::class_<Failure>(module, "Failure")
      .def(nb::init<>())
      .def(nb::init<Failure::Kind, std::string>())
      .def_ro("kind", &Failure::kind)
      .def_ro("reason", &Failure::reason)
      .def("__bool__", &Failure::operator bool);
}

}  // namespace

void bind_measure(nb::module_& module) {
  bind_failure(module);
  const nb::exception<detail::Fault> fault(module, "Fault", module.attr("Error"));
  const nb::exception<detail::OutOfMemory> no_room(module, "OutOfMemory", module.attr("Error"));
  module.attr("SKIPPED") = detail::kSkipped;
  module.def("serve", &serve, WithoutGil());
  module.def("compile_in_processes", &compile_in_processes, WithoutGil());
  nb::class_<ChildProcess>(module, "ChildProcess")
      .def("__init__",
           [](ChildProcess* self, const nb::callable& main) {
             new (self) ChildProcess([&](const detail::Channel& channel) { main(channel.socket); },
                                     interpreter_hooks());
           })
      .def_prop_ro("socket", [](const ChildProcess& self) { return self.channel().socket; });
  nb::class_<Supervisor>(module, "Supervisor")
      .def("__init__", &make_supervisor)
      .def("close", [](nb::handle self) { nb::inst_destruct(self); })
      .def("prepare",
           [](Supervisor& self, const Configs& configs,
              const std::function<bool(std::size_t)>& keep_going) {
             std::map<std::size_t, std::pair<int, int>> usable;
             for (const auto& [config, resources, failure] : self.prepare(configs, keep_going)) {
               if (!failure) usable[config] = {resources.registers, resources.shared_bytes};
             }
             return usable;
           })
      .def("compile",
           [](Supervisor& self, const std::vector<Supervisor::Build>& builds, double until_s) {
             self.compile(builds, [&](auto&&...) { return self.clock_s() < until_s; });
           })
      .def("measure", [](Supervisor& self, const Shape& shape, const Configs& configs,
                         int repeats) { return self.measure(shape, configs, repeats); })
      .def("copy_records",
           [](const Supervisor& self, nb::handle options, const std::string& fingerprint) {
             copy_records(self.subject(), detail::timeouts_of(options_from(options)), fingerprint);
           })
      .def("launch_s", [](const Supervisor& self) { return self.costs().launch_s; })
      .def("left_some_out", &Supervisor::left_some_out)
      .def("clock_s", &Supervisor::clock_s)
      .def("failures", &Supervisor::failures)
      .def("notes", &Supervisor::notes);
}

}  // namespace wavetune::python
