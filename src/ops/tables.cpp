#include "ops/tables.hpp"

#include <mutex>
#include <set>

#include "base/embedded.hpp"
#include "base/log.hpp"
#include "cuda/compiler.hpp"
#include "cuda/cuda_measurer.hpp"
#include "select/prepared_table.hpp"
#include "store/table_file.hpp"

namespace wavetune::detail {

EmbeddedFiles shipped_tables();

namespace {

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static auto* const kGiven = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  if (kGiven->insert(message).second) log_warning(message);
}

/// A table that does not name its op is for the one that is called like its family, with the traits
/// that it was profiled at.
OpKey op_key_of(const Table& table) {
  if (!table.op.name.empty()) return table.op;
  OpKey key{std::string(family_name(table.family.kind)), {}, {}};
  for (const Dimension& range : table.family.dimensions) key.traits.set(range.name, range.max);
  return key;
}

}  // namespace

std::string table_name(const Op& op, const Target& target) {
  std::string name = op.name;
  for (const Trait& trait : op.traits) {
    const std::int64_t value = target.traits.at(trait.name);
    if (!trait.own_table || value == trait.values.front()) continue;
    name += fmt::format("{}{}", &trait == op.traits.data() ? "" : '_' + trait.name, value);
  }
  const bool usual_width = element_bytes(target.type) == element_bytes(op.types.front());
  return usual_width ? name : fmt::format("{}_{}", name, type_name(target.type));
}

OpKey op_key(const Op& op, const Target& target) {
  OpKey key{op.name, std::string(type_name(target.type)), {}};
  for (const Trait& trait : op.traits) {
    if (trait.own_table) key.traits.set(trait.name, target.traits.at(trait.name));
  }
  return key;
}

void OpTable::warn() const {
  if (differences.empty()) return;
  const char* other = match() == Match::other_gpu        ? "another GPU"
                      : match() == Match::other_compiler ? "another compiler"
                                                         : "another version of the kernel";
  warn_once(fmt::format("{} was made for {} ({}); `wavetune check` says whether to retune", origin,
                        other, differences.front().text));
}

OpTable read_op_table(const Selector& table, const Device& device, std::string origin) {
  Table data = with_given(table_of(table), {});
  const OpKey key = op_key_of(data);
  const Op* const op = find_op(key.name);
  if (op == nullptr || op->family == nullptr) {
    reject("{} is for a {} kernel, not a built-in one", origin, key.name);
  }
  Target target;
  try {
    target = op->target(device, key.traits);
    for (const DataType type : op->types) {
      if (type_name(type) == key.dtype) target.type = type;
    }
    if (data.family.kind != op->family(target.traits).kind) reject("it is of another family");
    for (Config& config : data.configs) {
      const Variant variant = op->variant(config, target.traits);
      variant.program(target);
      config = variant.config;
    }
  } catch (const InputError& error) {
    reject("{} is not for {}: {}; make one with `wavetune tune {}`", origin, op->title,
           error.what(), op->name);
  }

  TableKey here{op_key(*op, target), device, {}, compiler_of(false)};
  // A table that does not name its type is of the one in which the kernel has its fingerprint.
  for (const DataType type : key.dtype.empty() ? op->types : std::vector{target.type}) {
    if (data.provenance.kernel_fingerprint.empty() || device.architecture != "sm_90") break;
    here.kernel_fingerprint = kernel_fingerprint(op->tunable({device, type, target.traits}));
    if (here.kernel_fingerprint != data.provenance.kernel_fingerprint) continue;
    target.type = type;
    break;
  }
  data.op = here.op = op_key(*op, target);
  std::vector<Difference> found = differences(key_of(data), here);
  if (!key.dtype.empty() && key.dtype != data.op.dtype)
    reject("{} is for {}, which {} does not take", origin, key.dtype, op->title);
  return {op, target, make_selector(std::move(data)), std::move(origin), std::move(found)};
}

std::optional<OpTable> find_table(const Op& op, const Target& target) {
  const std::filesystem::path path = installed_table(table_name(op, target), target.device);
  if (std::error_code absent; exists(path, absent)) {
    try {
      OpTable table = read_op_table(Selector::load(path), target.device, path.string());
      const auto wrong =
          differences(key_of(table_of(table.selector)), {op_key(op, target), target.device});
      if (wrong.empty() || wrong[0].match != Match::other_op) return table;
      reject("{} is not for {}: {}", path.string(), op.title, wrong[0].text);
    } catch (const InputError& error) {
      warn_once(fmt::format("{}; going on without it", error.what()));
    }
  }
  return shipped_table(op, target);
}

std::optional<OpTable> shipped_table(const Op& op, const Target& target) {
  // Scaled to its SMs, an H100's table is the best start on any other Hopper.
  if (target.device.architecture != "sm_90") return std::nullopt;
  for (const std::string& gpu : {short_name(target.device), std::string("h100")}) {
    const std::string name = fmt::format("{}-{}.json", table_name(op, target), gpu);
    const std::string_view text = embedded_text(shipped_tables(), name);
    if (text.empty()) continue;
    const Selector table = make_selector(scaled_to(parse_table(std::string(text)), target.device));
    // A test holds the shipped tables to today's kernels, which spares hashing those here.
    return OpTable{
        &op, target, table, "the shipped table " + name,
        differences(key_of(table_of(table)), {{}, target.device, {}, compiler_of(true)})};
  }
  return std::nullopt;
}

}  // namespace wavetune::detail
