#include "ops/built_in.hpp"

#include "base/embedded.hpp"
#include "base/fail.hpp"
#include "cuda/cuda_measurer.hpp"
#include "ops/attention/default_rule.hpp"
#include "ops/attention/tunable.hpp"
#include "ops/gemm/default_rule.hpp"
#include "ops/gemm/space.hpp"
#include "ops/gemm/tunable.hpp"
#include "ops/grouped_gemm/default_rule.hpp"
#include "ops/grouped_gemm/tunable.hpp"
#include "ops/operands.hpp"
#include "select/prepared_table.hpp"
#include "store/table_file.hpp"

namespace wavetune::detail {

EmbeddedFiles shipped_tables();

namespace {

using Kind = Family::Kind;

constexpr std::array kTypes{DataType::bf16, DataType::fp16};

/// Calls `action` with a variant of the kernel.
template <typename Action>
auto with_variant(const BuiltIn& kernel, const Action& action) {
  if (kernel.kind == Kind::gemm) return action(GemmVariant{});
  if (kernel.kind == Kind::grouped_gemm) return action(GroupedVariant{});
  return action(AttentionVariant{.head_dim = kernel.head_dim});
}

}  // namespace

BuiltIn BuiltIn::of(const Selector& table, const Device& device) {
  const Family& family = table.family();
  if (family.kind == Kind::custom) reject("the table is for a custom kernel, not a built-in one");
  BuiltIn kernel{family.kind};
  if (family.kind == Kind::attention && family.dimensions[kHeadDimColumn].max == 64) {
    kernel.head_dim = 64;
  }
  with_variant(kernel, [&]<typename Variant>(const Variant& base) {
    try {
      for (const Config& config : table.configs()) {
        if (const std::string reason = base.with(config).obstacle(device); !reason.empty()) {
          reject("[{}] cannot run: {}", to_string(config), reason);
        }
      }
    } catch (const InputError& error) {
      reject("the table is not for {}: {}; make one with `wavetune tune {}`", Variant::kTitle,
             error.what(), family_name(family.kind));
    }
  });
  return kernel;
}

std::string BuiltIn::name() const {
  return fmt::format("{}{}", family_name(kind),
                     kind == Kind::attention && head_dim == 64 ? "64" : "");
}

Family BuiltIn::family() const {
  if (kind == Kind::grouped_gemm) return grouped_family();
  return kind == Kind::attention ? attention_family(head_dim) : Family::gemm();
}

bool BuiltIn::takes(const Shape& shape) const {
  if (kind == Kind::attention) return shape[kHeadDimColumn] == head_dim;
  return shape.size() - 2 <= grouped_kernel::kMostExperts &&
         shape[shape.size() - 2] % kSideMultiple == 0 && shape.back() % kSideMultiple == 0;
}

CudaKernel BuiltIn::tunable(const Device& device, DataType type) const {
  if (kind == Kind::gemm) return tunable_gemm(device, type, gemm_space(device));
  if (kind == Kind::grouped_gemm) return tunable_grouped_gemm(device, type);
  return tunable_attention(device, type, head_dim);
}

std::optional<DataType> BuiltIn::type_with(std::string_view fingerprint,
                                           const Device& device) const {
  for (const DataType type : kTypes) {
    if (kernel_fingerprint(tunable(device, type)) == fingerprint) return type;
  }
  return std::nullopt;
}

Config BuiltIn::default_config(const Device& device, const Shape& shape) const {
  const auto config = [](const auto& rule, const auto&... size) {
    return rule.variants()[rule.pick(size...)].config();
  };
  if (kind == Kind::gemm) return config(DefaultRule(device), shape[0], shape[1], shape[2]);
  if (kind == Kind::grouped_gemm) {
    const Shape size = coordinates(family(), shape);
    return config(GroupedRule(), usual_tokens(size[1], size[0]));
  }
  return config(AttentionRule(device, head_dim), attention_shape(shape));
}

std::vector<Program> BuiltIn::programs(const Device& device,
                                       std::span<const Config> configs) const {
  std::vector<Program> programs;
  for (const DataType type : kTypes) {
    for (const Config& config : configs) {
      programs.push_back(with_variant(
          *this, [&](const auto& base) { return base.with(config).program(device, type); }));
      if (kind == Kind::grouped_gemm) {
        programs.push_back(GroupedVariant{.gated = true}.with(config).program(device, type));
      }
    }
  }
  return programs;
}

std::optional<Selector> BuiltIn::usual_table(const Device& device) const {
  const std::filesystem::path path = installed_table(name(), device);
  std::error_code ignored;
  return exists(path, ignored) ? adopt(Selector::load(path), path, device) : shipped_table(device);
}

std::optional<Selector> BuiltIn::shipped_table(const Device& device) const {
  // Waves fall alike on any Hopper with as many SMs, so an H100's table beats a rule there too.
  for (const std::string& gpu : {short_name(device), std::string("h100")}) {
    const std::string_view text =
        embedded_text(shipped_tables(), fmt::format("{}-{}.json", name(), gpu));
    if (text.empty()) continue;
    Selector table = Selector::from_json(text);
    if (table_of(table).device.sms == device.sms) return table;
  }
  return std::nullopt;
}

Selector BuiltIn::adopt(Selector table, const std::filesystem::path& path,
                        const Device& device) const {
  if (const BuiltIn owner = of(table, device); owner != *this) {
    reject("{} is a table for {}, not for {}", path.string(), owner.name(), name());
  }
  if (const std::string change = staleness(table, device); !change.empty()) {
    fmt::print(stderr, "wavetune: {} was made for {}; `wavetune check` says whether to retune\n",
               path.string(), change);
  }
  return table;
}

std::string staleness(const Selector& table, const Device& device) {
  const Table& data = table_of(table);
  if (chip_name(data.device) != chip_name(device)) return "another GPU, " + chip_name(data.device);
  const std::string& made_for = data.provenance.kernel_fingerprint;
  const bool same = made_for.empty() || BuiltIn::of(table, device).type_with(made_for, device);
  return same ? "" : "another version of the kernel";
}

}  // namespace wavetune::detail
