// libFuzzer's entry for each parser. $PARSER says which. Anything but InputError is a finding.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "base/fail.hpp"
#include "family/sampler.hpp"
#include "hf_config/model_shapes.hpp"
#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"
#include "store/shape_file.hpp"
#include "store/table_file.hpp"
#include "tune/fault_log.hpp"
#include "tune/live_kernel.hpp"

namespace wavetune::detail {
namespace {

constexpr std::array kKinds{Family::Kind::gemm, Family::Kind::grouped_gemm,
                            Family::Kind::attention};

/// Runs `work` for each built-in family that accepts the input.
template <typename Work>
void for_each_family(const Work& work) {
  for (const Family::Kind kind : kKinds) {
    try {
      work(built_in_family(kind));
    } catch (const InputError&) {
      continue;
    }
  }
}

void recording(const std::string& text) {
  for_each_family([&](const Family& family) {
    RecordingBuilder builder(family);
    parse_recording(text, "input", builder);
    if (builder.shape_count() > 0) to_csv(builder.build());
  });
}

std::string file_with(const std::string& text) {
  static const int kFile = memfd_create("input", 0);
  if (ftruncate(kFile, 0) != 0 || pwrite(kFile, text.data(), text.size(), 0) < 0) std::abort();
  return fmt::format("/proc/self/fd/{}", kFile);
}

/// Through a file, so that gzip is covered too.
void shape_file(const std::string& text) {
  const std::string path = file_with(text);
  for_each_family([&](const Family& family) { read_shape_file(path, family); });
}

/// As a journal of live calls, and as a frozen table.
void live(const std::string& text) {
  const std::string path = file_with(text);
  const auto journal = LiveJournal::open(path);
  LiveKernel kernel = journal ? LiveKernel(journal->subject().device.sms, journal)
                              : LiveKernel(read_frozen_table(path));
  for (const LiveStudy* study : kernel.studies()) {
    const LiveCall call{{4096, 1024, 7}, std::vector<std::int64_t>(study->configs().size(), 9)};
    if (study->ranking(call, {}).size() > study->summary().configs) std::abort();
  }
}

void table(const std::string& text) {
  const PreparedTable prepared(parse_table(text));
  const PreparedTable copy(parse_table(to_json(prepared.table())));
  ShapeSampler sampler(prepared.table().family, 1);
  for (int i = 0; i < 4; ++i) {
    const Shape shape = sampler.anywhere();
    const int config = prepared.pick(shape).config;
    if (config < 0 || config >= std::ssize(prepared.table().configs) ||
        config != copy.pick(shape).config) {
      std::abort();
    }
  }
}

void expression(const std::string& text) {
  const Family family = Family::custom({{"a", 0, INT64_MAX}, {"b", 0, INT64_MAX}}, text, "1");
  const Tiling tiling(family, {{"c", 7}, {"d", INT64_MIN}});
  extent_of(family, tiling, Shape{3, 0});
  extent_of(family, tiling, Shape{INT64_MAX, 1 << 30});
}

void fault_log(const std::string& text) {
  for (const auto& [config, failure] : parse_fault_log(text)) {
    if (text.find(fmt::format("{}\t{}", config, failure)) == std::string::npos) std::abort();
  }
}

void model_config(const std::string& text) {
  const ModelShapes shapes = model_shapes(Fields(text, {}), {1 + std::ssize(text) % 2, 1});
  for_each_family([&](const Family& family) { workload_of(shapes, family); });
}

}  // namespace
}  // namespace wavetune::detail

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace wavetune::detail;
  static const auto kParse = std::map<std::string, void (*)(const std::string&)>{
      {"live", live},
      {"recording", recording},
      {"shape_file", shape_file},
      {"table", table},
      {"fault_log", fault_log},
      {"expression", expression},
      {"model_config",
       model_config}}.at(std::getenv("PARSER"));
  try {
    kParse(std::string(data, data + size));
  } catch (const wavetune::InputError&) {
    return 0;
  }
  return 0;
}
