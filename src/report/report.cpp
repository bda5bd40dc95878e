#include "report/report.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "report/chart.hpp"
#include "report/figures.hpp"

namespace wavetune::detail {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --text: #1c2330; --quiet: #5b6575; --rule: #dfe3ea; --page: #fff }
@media (prefers-color-scheme: dark) {
  :root { --text: #e6e9ef; --quiet: #a0a9b8; --rule: #333a47; --page: #14181f }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--text); background: var(--page);
       max-width: 1140px; margin: 0 auto; padding: 24px 16px }
h1 { margin: 0 0 12px; overflow-wrap: anywhere }
h2 { margin: 32px 0 8px; border-top: 1px solid var(--rule); padding-top: 16px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 16px; margin: 0 }
dt, figcaption, .note { color: var(--quiet) }
dd { margin: 0; overflow-wrap: anywhere }
.row { display: flex; flex-wrap: wrap; gap: 16px; align-items: flex-start }
.row > * { flex: 1 1 420px; min-width: 0 }
.row > figure { max-width: 640px }
figure { margin: 0 }
figure > svg { width: 100%; font-size: 12px }
svg text { fill: var(--quiet) }
.grid { stroke: var(--rule) }
.legend { list-style: none; display: flex; flex-wrap: wrap; gap: 0 18px; padding: 0; margin: 4px 0; font-size: 13px }
.legend i { display: inline-block; width: 11px; height: 11px; margin-right: 6px }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 13px; width: 100% }
th, td { text-align: left; padding: 4px 10px 4px 0; border-bottom: 1px solid var(--rule); vertical-align: top }
)";

using Rows = std::vector<std::vector<std::string>>;

/// The first row is the header.
std::string html_table(const Rows& rows) {
  std::string html = "<div class=\"scroll\"><table>";
  for (const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) {
      html += fmt::format("<{0}>{1}</{0}>", &row == &rows.front() ? "th" : "td", escape_html(cell));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string summary(const Table& table) {
  std::vector<std::string> ranges;
  for (const Dimension& range : table.family.dimensions)
    ranges.push_back(fmt::format("{} {} to {}", range.name, range.min, range.max));
  const Provenance& provenance = table.provenance;
  const std::vector<std::pair<const char*, std::string>> facts{
      {"Kernel", provenance.kernel},
      {"Model", fmt::format("{}, with {} configs", model_name(table), table.configs.size())},
      {"Profiled range", fmt::to_string(fmt::join(ranges, "; "))},
      {"Timing", provenance.timer.empty()
                     ? ""
                     : fmt::format("{}, {} weights", provenance.timer, provenance.cache_policy)},
      {"Held-out slowdown", table.held_out ? fmt::format("{} ({})", describe_score(*table.held_out),
                                                         table.held_out_method)
                                           : ""},
  };
  std::string html = "<dl>";
  for (const auto& [name, value] : facts) {
    if (!value.empty()) html += fmt::format("<dt>{}</dt><dd>{}</dd>", name, escape_html(value));
  }
  return html + "</dl>\n";
}

std::string score_table(std::span<const Baseline> pickers) {
  Rows rows{{"picker", "geomean", "p95", "worst", "shapes", "fitted on"}};
  for (const Baseline& picker : pickers) {
    const Score score = summarise(picker.outcomes);
    if (score.shapes == 0) continue;
    rows.push_back({picker.name, fmt::format("{:.3f}", score.geomean),
                    fmt::format("{:.2f}", score.p95), fmt::format("{:.2f}", score.worst),
                    std::to_string(score.shapes), picker.fitted_on});
  }
  return html_table(rows);
}

std::string worst_shapes(const Recording& recording, std::vector<Outcome> outcomes) {
  constexpr std::size_t kShown = 10;
  std::erase_if(outcomes, [](const Outcome& outcome) { return !outcome.picked; });
  std::ranges::stable_sort(outcomes, std::greater{}, &Outcome::slowdown);
  outcomes.resize(std::min(outcomes.size(), kShown));
  const auto label = [&](const Timing& timing) {
    return short_label(recording.configs[timing.config], recording.configs);
  };
  Rows rows{{"shape", "slowdown", "picked", "µs", "best", "µs"}};
  for (const Outcome& outcome : outcomes) {
    rows.push_back({describe_shape(recording.family, recording.trials[outcome.trial].shape),
                    outcome.scored() ? fmt::format("{:.3f}", outcome.slowdown()) : "failed",
                    label(outcome.picked.value()),
                    fmt::format("{:.1f}", outcome.picked->latency_us), label(outcome.best),
                    fmt::format("{:.1f}", outcome.best.latency_us)});
  }
  return html_table(rows);
}

}  // namespace

std::string describe_score(const Score& score) {
  std::string text = fmt::format(
      "{:.3f} geometric mean, {:.2f} at the 95th percentile, {:.2f} worst, on {} shape{}",
      score.geomean, score.p95, score.worst, score.shapes, score.shapes == 1 ? "" : "s");
  if (score.unmeasured > 0)
    text += fmt::format("; the pick was not measured on {} more", score.unmeasured);
  if (score.failed > 0) text += fmt::format("; the pick failed on {} more", score.failed);
  return text;
}

std::string to_html_report(const Selector& selector, const Recording* recording,
                           std::span<const Baseline> pickers) {
  const PreparedTable& prepared = PreparedTable::of(selector);
  const Table& table = prepared.table();
  const std::string title = escape_html(
      fmt::format("WaveTune: {} on {}{}", family_name(table.family.kind), table.device.name,
                  table.provenance.timer == "simulated" ? " (simulated)" : ""));
  std::string body = fmt::format(
      "<h1>{}</h1>\n{}<h2>Waves</h2>\n<div class=\"row\">{}</div>\n<h2>Which config wins "
      "where</h2>\n{}",
      title, summary(table), staircase_figure(prepared, recording), winners_figure(prepared));
  if (recording != nullptr) {
    body += fmt::format(
        "<h2>Against the baselines</h2>\n<div class=\"row\">{}{}</div>\n<h2>Worst shapes</h2>\n{}",
        slowdown_figure(pickers), score_table(pickers),
        worst_shapes(*recording, pickers.front().outcomes));
  } else {
    body +=
        "<p class=\"note\">Name a recording after the table to add measurements, baselines and the "
        "worst shapes.</p>\n";
  }
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
      "'unsafe-inline'\">\n"
      "<title>{}</title>\n<style>{}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
      title, kStyle, body);
}

}  // namespace wavetune::detail
