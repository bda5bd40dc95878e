#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>

#include <algorithm>

#include "measure/supervisor.hpp"
#include "moe_file/comparison.hpp"
#include "moe_file/shortlist.hpp"
#include "python/convert.hpp"
#include "store/recording_file.hpp"

namespace wavetune::python {
namespace {

using ByTokens = std::map<std::int64_t, std::size_t>;

ByTokens by_tokens(const std::vector<detail::ScheduleEntry>& entries) {
  ByTokens configs;
  for (const auto& [tokens, config] : entries) configs[tokens] = config;
  return configs;
}

nb::tuple compare_configs(detail::Supervisor& supervisor, const std::vector<ByTokens>& baselines,
                          const decltype(detail::ComparisonPlan::shortlist)& shortlist,
                          std::int64_t most_tokens, const std::vector<std::int64_t>& held_out,
                          double end_s) {
  detail::ComparisonPlan plan{{}, shortlist, most_tokens, held_out, end_s};
  for (const ByTokens& baseline : baselines) {
    detail::Schedule& schedule = plan.baselines.emplace_back();
    for (const auto& [tokens, config] : baseline) schedule.push_back({tokens, config});
  }
  const detail::Comparison found = detail::compare_configs(supervisor, plan);
  nb::dict speedups;
  for (const auto& [tokens, chosen_us, current_us] : found.results) {
    speedups[nb::int_(tokens)] = current_us / chosen_us;
  }
  return nb::make_tuple(by_tokens(found.schedule), by_tokens(detail::nearest_keys(found.schedule)),
                        speedups, found.unmeasured);
}

std::function<std::vector<std::size_t>(const Shape&)> shortlister(
    const std::string& json, const std::filesystem::path& recording, nb::handle mappings,
    const std::vector<Shape>& anchors) {
  const Selector table = Selector::from_json(json);
  const detail::Recording all =
      detail::read_recordings({&recording, 1}, table.family()).with_configs(configs_from(mappings));
  const detail::Recording anchored = all.with_trials(
      [&](std::size_t trial) { return std::ranges::count(anchors, all.trials[trial].shape) > 0; });
  return
      [table, anchored](const Shape& shape) { return detail::shortlist(table, anchored, shape); };
}

}  // namespace

void bind_moe_file(nb::module_& module) {
  module.def("shortlister", &shortlister);
  module.def("compare_configs", &compare_configs);
}

}  // namespace wavetune::python
