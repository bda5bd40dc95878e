#include "ops/runner.hpp"

#include "cuda/compiler.hpp"
#include "ops/operands.hpp"
#include "select/prepared_table.hpp"

namespace wavetune::detail {

Runner::Runner(const Op& op, bool tuned, const std::optional<Selector>& table,
               const std::filesystem::path& path)
    : op_(op), device_(current_device()), context_(ensure_context()) {
  require_hopper(device_);
  std::map<std::string, std::optional<OpTable>> tables;
  if (table) {
    OpTable given = read_op_table(*table, device_, path.string());
    if (given.op != &op)
      reject("{} is a table for {}, not for {}", path.string(), given.op->name, op.name);
    const std::string name = table_name(op, given.target);
    tables[name] = std::move(given);
  }
  for (const DataType type : op.types) {
    std::deque<Kernel>& helpers = helpers_.emplace_back();
    for (Program& program : op.helpers(type)) {
      helpers.emplace_back().program = [kept = std::move(program)] { return kept; };
    }
    if (op.family == nullptr) continue;
    for (const Config& traits : op.trait_values()) {
      Choices& choices = choices_.emplace_back();
      choices.target = {device_, type, traits};
      const auto [entry, is_new] = tables.try_emplace(table_name(op, choices.target));
      std::optional<OpTable>& found = entry->second;
      if (is_new && tuned) found = find_table(op, choices.target);
      choices.table = found;
      if (!found) choices.rule = op.default_rule(choices.target);
      choices.add(
          op, found ? found->selector.configs() : std::span<const Config>(choices.rule.configs));
    }
  }
}

void Runner::Choices::add(const Op& op, std::span<const Config> configs) {
  for (const Config& config : configs) {
    kernels.emplace_back().program = [this, i = variants.size()] {
      // Only now, so that nobody hears of a table that they do not use.
      if (table) table->warn();
      return variants[i].program(target);
    };
    variants.push_back(op.variant(config, target.traits));
  }
}

std::size_t Runner::Choices::pick(const Problem& problem) const {
  if (!table) return rule.pick(problem.point);
  const PointView point(problem.point.data(), table->selector.family().dimensions.size());
  return PreparedTable::of(table->selector).pick_point(point, problem.list).config;
}

std::size_t Runner::index_of(const Problem& problem) const {
  std::size_t index = op_.type_index(problem.type);
  for (std::size_t i = 0; i < op_.traits.size(); ++i) {
    index = index * op_.traits[i].values.size() + op_.trait_index(i, problem.traits.at(i));
  }
  return index;
}

const CompiledKernel& Runner::load(Kernel& kernel) const {
  if (ensure_context() != context_) {
    reject("{} was made for another GPU or CUDA context; make one for each", op_.title);
  }
  if (!kernel.loaded.load(std::memory_order_acquire)) {
    const std::scoped_lock lock(kernel.loading);
    if (!kernel.compiled) kernel.compiled.emplace(kernel.program());
    kernel.loaded.store(true, std::memory_order_release);
  }
  return kernel.compiled.value();
}

std::pair<Runner::Choices&, std::size_t> Runner::choose(const Problem& problem) {
  Choices& choices = choices_[index_of(problem)];
  if (problem.config == kPicked) return {choices, choices.pick(problem)};
  std::call_once(choices.space_made, [&] {
    choices.space = std::make_unique<Choices>();
    choices.space->target = choices.target;
    choices.space->add(op_, op_.space(choices.target));
  });
  validate_count("config", problem.config, 0, std::ssize(choices.space->variants) - 1);
  return {*choices.space, problem.config};
}

Runner::Picked Runner::pick(const Problem& problem) {
  const auto [choices, index] = choose(problem);
  return {load(choices.kernels[index]), choices.variants[index]};
}

const Variant& Runner::variant(const Problem& problem) {
  const auto [choices, index] = choose(problem);
  return choices.variants[index];
}

const CompiledKernel& Runner::helper(std::size_t index, DataType type) {
  return load(helpers_[op_.type_index(type)].at(index));
}

void Runner::warm_up(DataType type, const Config& given) {
  const Config wanted = op_.target(device_, given).traits;
  std::vector<Kernel*> kernels;
  op_.type_index(type);
  for (std::size_t i = 0; i < op_.types.size(); ++i) {
    // The helpers of an FP8 call are in the type of its results, which may be any.
    if (op_.types[i] != type && type != DataType::fp8) continue;
    for (Kernel& kernel : helpers_[i]) kernels.push_back(&kernel);
  }
  for (Choices& choices : choices_) {
    const auto differs = [&](const Config::Entry& trait) {
      return given.find(trait.first) != nullptr &&
             wanted.at(trait.first) != choices.target.traits.at(trait.first);
    };
    if (choices.target.type != type || std::ranges::any_of(wanted.entries(), differs)) continue;
    for (Kernel& kernel : choices.kernels) kernels.push_back(&kernel);
  }
  std::vector<Program> programs;
  for (const Kernel* kernel : kernels) {
    if (!kernel->loaded) programs.push_back(kernel->program());
  }
  // A failure is reported by the load that follows.
  compile_in_parallel(programs, device_.architecture,
                      [](std::size_t, const Failure&) { return true; });
  for (Kernel* kernel : kernels) load(*kernel);
}

}  // namespace wavetune::detail
