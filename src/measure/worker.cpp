#include "measure/worker.hpp"

#include "measure/watchdog.hpp"
#include "store/json_types.hpp"

namespace wavetune::detail {

// NOLINTBEGIN: the macros' expansions are not ours to tidy.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Resources, registers, shared_bytes, wave_blocks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, kind, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Costs, launch_s)
// NOLINTEND

namespace {

using Json = nlohmann::json;
using Configs = std::span<const std::size_t>;

// A request is one of these and its arguments. A reply is one of the next and its content.
enum class Ask { compile, check, measure, fits, costs, failures };
enum class Reply { answer, compiled, fault, out_of_memory, bad_input, error };

Json reply_to(const Fault& fault) {
  return {Reply::fault, fault.what(), fault.suspect ? Json(*fault.suspect) : Json(), fault.hang};
}

/// What `work` returns, or what it throws.
Json reply_to(const std::function<Json()>& work) {
  try {
    return {Reply::answer, work()};
  } catch (const Fault& fault) {
    return reply_to(fault);
  } catch (const OutOfMemory& error) {
    return {Reply::out_of_memory, error.what()};
  } catch (const InputError& error) {
    return {Reply::bad_input, error.what()};
  } catch (const std::exception& error) {
    return {Reply::error, error.what()};
  }
}

/// The next answer. Builds that end before it go to `done`, whose verdict is sent back.
Json await(ChildProcess& child, const Candidates::OnCompiled& done = {}) {
  while (const std::optional<Json> message = child.channel().receive()) {
    const Json& reply = *message;
    switch (reply[0].get<Reply>()) {
      case Reply::answer:
        return reply[1];
      case Reply::compiled:
        child.channel().send(done(reply[1], reply[2], reply[3]));
        break;
      case Reply::fault:
        child.stop();
        throw Fault(reply[1],
                    reply[2].is_null() ? std::nullopt : std::optional(reply[2].get<std::size_t>()),
                    reply[3]);
      case Reply::out_of_memory:
        throw OutOfMemory(reply[1].get<std::string>());
      case Reply::bad_input:
        throw InputError(reply[1].get<std::string>());
      case Reply::error:
        throw Error(reply[1].get<std::string>());
    }
  }
  throw Fault(child.stop());
}

Json answer(Candidates& candidates, const Json& request, const Candidates::OnCompiled& done) {
  switch (request[0].get<Ask>()) {
    case Ask::compile:
      candidates.compile(request[1].get<std::vector<Candidates::Build>>(), done);
      return {};
    case Ask::check:
      return candidates.check(request[1].get<std::vector<std::size_t>>());
    case Ask::measure:
      return candidates.measure(request[1].get<Shape>(), request[2].get<std::vector<std::size_t>>(),
                                request[3]);
    case Ask::fits:
      return candidates.fits(request[1].get<Shape>());
    case Ask::costs:
      return candidates.costs();
    default:
      return candidates.failures();
  }
}

class RemoteCandidates final : public Candidates {
 public:
  RemoteCandidates(Subject subject, std::shared_ptr<ChildProcess> child)
      : subject_(std::move(subject)), child_(std::move(child)) {
    std::tie(subject_.device, subject_.provenance, checks_together_) =
        await(*child_).get<std::tuple<Device, Provenance, bool>>();
  }
  ~RemoteCandidates() override { child_->stop(); }

  void compile(std::span<const Build> builds, const OnCompiled& done) override {
    ask({Ask::compile, builds}, done);
  }
  std::map<std::size_t, Failure> check(Configs configs) override {
    return ask({Ask::check, configs});
  }
  std::vector<double> measure(const Shape& shape, Configs configs, int repeats) override {
    return ask({Ask::measure, shape, configs, repeats});
  }
  [[nodiscard]] bool fits(const Shape& shape) const override { return ask({Ask::fits, shape}); }
  [[nodiscard]] Costs costs() const override { return ask({Ask::costs}); }
  [[nodiscard]] std::map<std::size_t, Failure> failures() const override {
    return ask({Ask::failures});
  }
  [[nodiscard]] const Subject& subject() const override { return subject_; }
  [[nodiscard]] bool checks_together() const override { return checks_together_; }

 private:
  Json ask(Json::initializer_list_t request, const OnCompiled& done = {}) const {
    child_->channel().send(Json::array(request));
    return await(*child_, done);
  }

  Subject subject_;
  bool checks_together_ = false;
  std::shared_ptr<ChildProcess> child_;
};

}  // namespace

void serve(const Channel& channel, const CandidatesMaker& make, double kernel_timeout_s) {
  // It ends with the process: its destructor would wait for a kernel that hangs.
  Candidates* candidates = nullptr;
  channel.send(reply_to([&] {
    candidates = make().release();
    const Subject& subject = candidates->subject();
    return Json{subject.device, subject.provenance, candidates->checks_together()};
  }));
  if (candidates == nullptr) return;
  std::mutex mutex;
  const auto send = [&](const Json& reply) {
    const std::scoped_lock lock(mutex);
    channel.send(reply);
  };
  const auto done = [&](std::size_t position, const Resources& resources, const Failure& failure) {
    send({Reply::compiled, position, resources, failure});
    return channel.receive().value_or(false).get<bool>();
  };
  const std::jthread watchdog = start_watchdog(*candidates, kernel_timeout_s,
                                               [&](const Fault& fault) { send(reply_to(fault)); });
  while (const std::optional<Json> request = channel.receive()) {
    send(reply_to([&] { return answer(*candidates, *request, done); }));
  }
}

std::unique_ptr<Candidates> connect_to(std::shared_ptr<ChildProcess> worker, const Family& family,
                                       const std::vector<Config>& configs) try {
  return std::make_unique<RemoteCandidates>(Subject{family, {}, {}, configs}, std::move(worker));
} catch (const Fault& fault) {
  fail("the tuning worker was lost: {}", fault.what());
}

Device read_in_child(const std::function<Device()>& read) {
  ChildProcess child([&](const Channel& channel) { channel.send(reply_to(read)); });
  return await(child);
}

}  // namespace wavetune::detail
