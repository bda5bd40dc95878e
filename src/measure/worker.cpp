#include "measure/worker.hpp"

#include "measure/child_process.hpp"

namespace wavetune::detail {
namespace {

using Configs = std::vector<std::size_t>;

enum class Ask { prepare, fits, measure };
enum class Reply { answer, checking, checked, keep_going, fault, out_of_memory, bad_input, error };

Message describe(const Device& d, const Provenance& p, const Costs& costs) {
  return Message::of(Reply::answer, d.name, d.architecture, d.sms, d.warp_threads, d.threads_per_sm,
                     d.blocks_per_sm, d.registers_per_sm, d.shared_bytes_per_sm,
                     d.shared_bytes_per_block, d.l2_bytes, p.kernel, p.kernel_fingerprint,
                     p.compiler, p.cache_policy, p.timer, costs);
}

template <typename... Fields>
void take_into(Message& message, Fields&... fields) {
  ((fields = message.take<Fields>()), ...);
}

void take_description(Message message, Device& d, Provenance& p, Costs& costs) {
  take_into(message, d.name, d.architecture, d.sms, d.warp_threads, d.threads_per_sm,
            d.blocks_per_sm, d.registers_per_sm, d.shared_bytes_per_sm, d.shared_bytes_per_block,
            d.l2_bytes, p.kernel, p.kernel_fingerprint, p.compiler, p.cache_policy, p.timer, costs);
}

Message fault_message(const Fault& fault) {
  return Message::of(Reply::fault, std::string(fault.what()), fault.suspect.has_value(),
                     fault.suspect.value_or(0), fault.hang);
}

/// What `work` returns, or what it throws.
Message outcome_of(const std::function<Message()>& work) {
  try {
    return work();
  } catch (const Fault& fault) {
    return fault_message(fault);
  } catch (const OutOfMemory& error) {
    return Message::of(Reply::out_of_memory, std::string(error.what()));
  } catch (const InputError& error) {
    return Message::of(Reply::bad_input, std::string(error.what()));
  } catch (const std::exception& error) {
    return Message::of(Reply::error, std::string(error.what()));
  }
}

/// The next answer. Notices that come before it go to `notice`.
Message await(ChildProcess& child, const std::function<void(Reply, Message&)>& notice = {}) {
  while (std::optional<Message> message = child.channel().receive()) {
    switch (const auto reply = message->take<Reply>()) {
      case Reply::answer:
        return std::move(*message);
      case Reply::fault: {
        std::string cause;
        bool known = false;
        std::size_t suspect = 0;
        bool hang = false;
        take_into(*message, cause, known, suspect, hang);
        child.stop();
        throw Fault(cause, known ? std::optional(suspect) : std::nullopt, hang);
      }
      case Reply::out_of_memory:
        throw OutOfMemory(message->take<std::string>());
      case Reply::bad_input:
        throw InputError(message->take<std::string>());
      case Reply::error:
        throw Error(message->take<std::string>());
      default:
        notice(reply, *message);
    }
  }
  throw Fault(child.stop());
}

/// The child's side.
class Server {
 public:
  explicit Server(const Channel& channel) : channel_(channel) {}

  void run(const WatchedMaker& make, double kernel_timeout_s) {
    send(outcome_of([&] {
      measurer_ = make().release();
      const Subject& subject = measurer_->subject();
      return describe(subject.device, subject.provenance, measurer_->costs());
    }));
    if (measurer_ == nullptr) return;
    measurer_->on_checking = [&](std::size_t config) {
      send(Message::of(Reply::checking, config));
    };
    measurer_->on_checked = [&](const ConfigStatus& outcome) {
      send(Message::of(Reply::checked, outcome.config, outcome.resources, outcome.failure.kind,
                       outcome.failure.reason));
    };
    const Watchdog watchdog(*measurer_, kernel_timeout_s,
                            [&](const Fault& fault) { send(fault_message(fault)); });
    while (std::optional<Message> request = channel_.receive()) {
      send(outcome_of([&] { return answer(*request); }));
    }
  }

 private:
  void send(const Message& message) {
    const std::scoped_lock lock(mutex_);
    channel_.send(message);
  }

  Message answer(Message& request) {
    const auto ask = request.take<Ask>();
    if (ask == Ask::prepare) {
      measurer_->prepare(request.take<Configs>(), [&](std::size_t usable) {
        send(Message::of(Reply::keep_going, usable));
        std::optional<Message> verdict = channel_.receive();
        return verdict && verdict->take<bool>();
      });
      return Message::of(Reply::answer);
    }
    const auto shape = request.take<Shape>();
    if (ask == Ask::fits) return Message::of(Reply::answer, measurer_->fits(shape));
    const auto configs = request.take<Configs>();
    return Message::of(Reply::answer, measurer_->measure(shape, configs, request.take<int>()));
  }

  const Channel& channel_;
  std::mutex mutex_;
  /// Ends with the process: its destructor would wait for a kernel that hangs.
  Watched* measurer_ = nullptr;
};

class StandIn final : public Watched {
 public:
  StandIn(Subject subject, const WatchedMaker& make, double kernel_timeout_s)
      : subject_(std::move(subject)),
        child_([&](const Channel& channel) { Server(channel).run(make, kernel_timeout_s); }) {
    take_description(await(child_), subject_.device, subject_.provenance, costs_);
  }

  [[nodiscard]] const Subject& subject() const override { return subject_; }
  [[nodiscard]] Costs costs() const override { return costs_; }
  [[nodiscard]] double clock_s() const override { return stopwatch_.seconds(); }

  std::vector<ConfigStatus> prepare(std::span<const std::size_t> configs,
                                    const KeepGoing& keep_going) override {
    std::vector<ConfigStatus> outcomes;
    child_.channel().send(Message::of(Ask::prepare, Configs(configs.begin(), configs.end())));
    await(child_, [&](Reply reply, Message& notice) {
      if (reply == Reply::checking) {
        on_checking(notice.take<std::size_t>());
      } else if (reply == Reply::checked) {
        ConfigStatus& outcome = outcomes.emplace_back();
        take_into(notice, outcome.config, outcome.resources, outcome.failure.kind,
                  outcome.failure.reason);
        on_checked(outcome);
      } else {
        child_.channel().send(Message::of(keep_going(notice.take<std::size_t>())));
      }
    });
    return outcomes;
  }

  [[nodiscard]] bool fits(const Shape& shape) const override {
    child_.channel().send(Message::of(Ask::fits, shape));
    return await(child_).take<bool>();
  }

  std::vector<double> measure(const Shape& shape, std::span<const std::size_t> configs,
                              int repeats) override {
    child_.channel().send(
        Message::of(Ask::measure, shape, Configs(configs.begin(), configs.end()), repeats));
    return await(child_).take<std::vector<double>>();
  }

 private:
  Stopwatch stopwatch_;
  Subject subject_;
  Costs costs_;
  mutable ChildProcess child_;
};

}  // namespace

std::unique_ptr<Watched> start_worker(const Family& family, const std::vector<Config>& configs,
                                      const WatchedMaker& make, double kernel_timeout_s) {
  return std::make_unique<StandIn>(Subject{family, {}, {}, configs}, make, kernel_timeout_s);
}

Device read_in_child(const std::function<Device()>& read) {
  ChildProcess child([&](const Channel& channel) {
    channel.send(outcome_of([&] { return describe(read(), {}, {}); }));
  });
  Device device;
  Provenance provenance;
  Costs costs;
  take_description(await(child), device, provenance, costs);
  return device;
}

}  // namespace wavetune::detail
