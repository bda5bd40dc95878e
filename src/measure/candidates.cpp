#include "measure/candidates.hpp"

#include <algorithm>

namespace wavetune::detail {

std::vector<ConfigStatus> Candidates::prepare(std::span<const std::size_t> configs,
                                              const KeepGoing& keep_going) {
  std::vector<ConfigStatus> statuses;
  std::map<std::size_t, std::size_t> status_of;
  std::size_t usable = 0;
  std::vector<Build> left;
  for (const std::size_t config : configs) left.emplace_back(config, Shape());
  // A second turn is needed only if all that time allowed to compile fails its check.
  do {
    std::vector<std::vector<std::size_t>> groups;
    compile(left, [&](std::size_t position, const Resources& resources, const Failure& failure) {
      const std::size_t config = left[position].first;
      status_of[config] = statuses.size();
      statuses.push_back({config, resources, failure});
      if (failure) return keep_going(usable);
      if (groups.empty() || !checks_together()) groups.emplace_back();
      groups.back().push_back(config);
      return keep_going(++usable);
    });
    for (const std::vector<std::size_t>& group : groups) {
      for (const auto& [config, failure] : check(group)) {
        statuses[status_of.at(config)].failure = failure;
        --usable;
      }
    }
    std::erase_if(left, [&](const Build& build) { return status_of.contains(build.first); });
  } while (!left.empty() && usable == 0 && keep_going(0));
  left_some_out_ = !left.empty();
  std::ranges::sort(statuses, {}, &ConfigStatus::config);
  return statuses;
}

}  // namespace wavetune::detail
