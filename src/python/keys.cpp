#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "keys/finals.hpp"
#include "keys/nominees.hpp"
#include "python/convert.hpp"
#include "store/recording_file.hpp"
#include "tune/measurer.hpp"

namespace wavetune::python {
namespace {

using Pairs = std::vector<std::pair<std::int64_t, std::size_t>>;
using Nominees = std::function<std::vector<std::size_t>(std::int64_t)>;

Pairs pairs_of(const std::vector<detail::Step>& steps) {
  Pairs pairs;
  for (const auto& [tokens, setting] : steps) pairs.emplace_back(tokens, setting);
  return pairs;
}

/// Asks a Python object, which `_Referee` in _core.pyi describes.
class PythonReferee final : public detail::Referee {
 public:
  explicit PythonReferee(nb::handle self) : self_(self) {}

  void compile(const std::vector<detail::Step>& entries, double until_s) override {
    self_.attr("compile")(pairs_of(entries), until_s);
  }

  std::vector<double> race(std::int64_t tokens, const std::vector<std::size_t>& settings) override {
    std::vector<double> times_us;
    for (const nb::handle time_us : self_.attr("race")(tokens, settings)) {
      times_us.push_back(time_us.is_none() ? detail::kSkipped : nb::cast<double>(time_us));
    }
    return times_us;
  }

  [[nodiscard]] double clock_s() const override {
    return nb::cast<double>(self_.attr("clock_s")());
  }

 private:
  nb::handle self_;
};

nb::tuple run_finals(nb::handle self, const std::vector<Pairs>& rivals, const Nominees& nominees,
                     std::int64_t most_tokens, const std::vector<std::int64_t>& held_out,
                     double end_s) {
  detail::Contest contest{{}, nominees, most_tokens, held_out, end_s};
  for (const Pairs& rival : rivals) {
    detail::Steps& steps = contest.rivals.emplace_back();
    for (const auto& [tokens, setting] : rival) steps.push_back({tokens, setting});
  }
  PythonReferee referee(self);
  const detail::Standings result = detail::run_finals(referee, contest);
  nb::list verdicts;
  for (const auto& [tokens, chosen_us, incumbent_us] : result.verdicts) {
    verdicts.append(nb::make_tuple(tokens, chosen_us, incumbent_us));
  }
  return nb::make_tuple(pairs_of(result.steps), pairs_of(detail::nearest_keys(result.steps)),
                        verdicts, result.unmeasured);
}

std::function<std::vector<std::size_t>(const Shape&)> nominator(
    const std::string& json, const std::filesystem::path& recording, nb::handle mappings,
    const std::vector<Shape>& anchors) {
  std::vector<Config> configs;
  for (const nb::handle mapping : mappings) configs.push_back(config_from(mapping));
  const Selector table = Selector::from_json(json);
  const detail::Recording all =
      detail::read_recordings({&recording, 1}, table.family()).with_configs(configs);
  const detail::Recording anchored = all.with_trials(
      [&](std::size_t trial) { return std::ranges::count(anchors, all.trials[trial].shape) > 0; });
  return [table, anchored](const Shape& shape) { return detail::nominees(table, anchored, shape); };
}

}  // namespace

void bind_keys(nb::module_& module) {
  module.def("nominator", &nominator);
  module.def("run_finals", &run_finals);
}

}  // namespace wavetune::python
