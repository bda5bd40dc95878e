#include "store/live_file.hpp"

#include <algorithm>
#include <fstream>
#include <random>
#include <set>

#include "base/fail.hpp"
#include "base/fingerprint.hpp"
#include "store/files.hpp"
#include "store/json.hpp"
#include "store/json_types.hpp"

namespace wavetune::detail {

// NOLINTBEGIN: the macros' expansions are not ours to tidy.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LiveCall, sizes, blocks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LiveTiming, call, config, us, resident)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LiveBatch, kind, configs, timings, calls)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LiveSubject, kernel, code, device)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkFactor, size, alignment, power)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bucket, place, excess, timings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LiveCurve, resident, log_scale, us, buckets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LiveModel, sms, factors, grid_power, noise, misfit, curves)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FrozenKind, kind, configs, model)
// NOLINTEND

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int kFormat = 1;
constexpr std::size_t kLongestName = 100;

struct Line {
  std::uint64_t writer = 0;
  LiveSubject subject;
  LiveBatch batch;
};

std::optional<Line> parse_line(std::string text) try {
  const Json json = parse_json(std::move(text));
  if (json.at("format") != kFormat) return std::nullopt;
  Line line{json.at("writer"), json.at("subject"), json.at("batch")};
  const auto whole = [&](const LiveCall& call) {
    return !call.sizes.empty() && call.blocks.size() <= line.batch.configs.size();
  };
  const auto sound = [&](const LiveTiming& timing) {
    return whole(timing.call) && timing.call.allows(timing.config) && timing.us > 0 &&
           timing.resident > 0;
  };
  if (line.subject.device.sms < 1 || !std::ranges::all_of(line.batch.timings, sound) ||
      !std::ranges::all_of(line.batch.calls, whole)) {
    return std::nullopt;
  }
  return line;
} catch (const InputError&) {
  return std::nullopt;
} catch (const Json::exception&) {
  return std::nullopt;
}

void validate(const FrozenKind& kind) {
  const LiveModel& model = kind.model;
  const auto sound = [](const LiveCurve& curve) {
    return curve.resident > 0 && std::ranges::min(curve.us) >= 0 && curve.us.front() > 0 &&
           std::ranges::all_of(curve.buckets, [](const Bucket& each) { return each.timings > 0; });
  };
  if (model.curves.size() != std::set(kind.configs.begin(), kind.configs.end()).size()) {
    reject("it needs one curve for each config");
  }
  if (model.sms < 1 || model.noise <= 0 || model.misfit <= 0 ||
      !std::ranges::all_of(model.curves, sound)) {
    reject("it has a count or a time that is not above 0");
  }
}

}  // namespace

std::string LiveSubject::table_name() const {
  std::string name = fmt::format("{}-{}-{}", kernel.substr(0, kLongestName), code.substr(0, 16),
                                 chip_name(device));
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  return name + ".json";
}

LiveJournal::LiveJournal(LiveSubject subject, const std::string& toolchain)
    : subject_(std::move(subject)),
      path_(cache_folder() / "live" / subject_.table_name()),
      writer_(std::random_device()()) {
  path_.replace_extension(Fingerprint().add(toolchain).text().substr(0, 8) + ".jsonl");
}

std::optional<LiveJournal> LiveJournal::open(const fs::path& path) {
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    if (const std::optional<Line> line = parse_line(text)) {
      LiveJournal journal(line->subject, "");
      journal.path_ = path;
      return journal;
    }
  }
  return std::nullopt;
}

std::vector<fs::path> LiveJournal::paths() {
  std::error_code absent;
  std::multimap<fs::file_time_type, fs::path> by_age;
  for (const auto& entry : fs::directory_iterator(cache_folder() / "live", absent)) {
    if (entry.path().extension() == ".jsonl") by_age.emplace(entry.last_write_time(absent), entry);
  }
  std::vector<fs::path> found;
  for (const auto& [time, path] : by_age) found.push_back(path);
  return found;
}

bool LiveJournal::add(const LiveBatch& batch) {
  const Json line{
      {"format", kFormat}, {"writer", writer_}, {"subject", subject_}, {"batch", batch}};
  std::error_code ignored;
  fs::create_directories(path_.parent_path(), ignored);
  std::ofstream(path_, std::ios::app).close();
  // The first newline ends any line that a killed process has left unfinished.
  return append_cached(absolute(path_), fmt::format("\n{}\n", line.dump()));
}

std::vector<LiveBatch> LiveJournal::read_new() {
  std::vector<LiveBatch> batches;
  std::ifstream file(path_);
  file.seekg(static_cast<std::streamoff>(read_bytes_));
  // A last line without its newline may still be growing.
  for (std::string text; std::getline(file, text) && !file.eof();) {
    read_bytes_ += text.size() + 1;
    std::optional<Line> line = text.empty() ? std::nullopt : parse_line(text);
    if (line && line->writer != writer_) batches.push_back(std::move(line->batch));
  }
  return batches;
}

std::string frozen_table_text(const LiveSubject& subject, const std::vector<FrozenKind>& kinds) {
  return Json{{"format", kFormat}, {"subject", subject}, {"kinds", kinds}}.dump() + '\n';
}

std::vector<FrozenKind> read_frozen_table(const fs::path& path) {
  const std::string text = read_file(path);
  const auto refuse = [&](const std::exception& error) {
    reject("{} is not a frozen table: {}", path.string(), error.what());
  };
  std::vector<FrozenKind> kinds;
  try {
    const Json json = parse_json(text);
    if (json.at("format") != kFormat) reject("its format is not version {}", kFormat);
    json.at("kinds").get_to(kinds);
    if (kinds.empty()) reject("it is empty");
    std::ranges::for_each(kinds, validate);
  } catch (const InputError& error) {
    refuse(error);
  } catch (const Json::exception& error) {
    refuse(error);
  }
  return kinds;
}

}  // namespace wavetune::detail
