#include "export/cpp_header.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/embedded.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "family/tiling.hpp"

namespace wavetune::detail {

EmbeddedFiles core_files();

namespace {

constexpr std::string_view kKeywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t "
    "char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr "
    "constinit continue decltype default delete do double dynamic_cast else enum explicit export "
    "extern false float for friend goto if inline int long mutable namespace new noexcept not "
    "not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires "
    "return short signed sizeof static static_assert static_cast struct switch template this "
    "thread_local throw true try typedef typeid typename union unsigned using virtual void "
    "volatile wchar_t while xor xor_eq std linux unix errno NULL EOF Config ";

bool usable_name(std::string_view name) {
  return is_identifier(name) && !name.starts_with('_') &&
         kKeywords.find(fmt::format(" {} ", name)) == std::string_view::npos;
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    literal += plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:03o}", c);
  }
  return literal + '"';
}

std::string integer_literal(std::int64_t value) {
  return value == INT64_MIN ? "INT64_MIN" : std::to_string(value);
}

/// Hexadecimal, so that no digit is lost.
std::string float_literal(float value) { return value == 0 ? "0" : fmt::format("{:a}F", value); }
std::string double_literal(double value) { return fmt::format("{:a}", value); }

template <typename Items, typename Print>
std::string braced(const Items& items, const Print& print, std::string_view separator = ", ") {
  std::vector<std::string> parts;
  for (const auto& item : items) parts.push_back(print(item));
  return fmt::format("{{{}}}", fmt::join(parts, separator));
}

/// The core headers' code, moved into `name_space` so that tables of different versions can meet.
std::string core_code(std::span<const std::string_view> names, std::string_view name_space,
                      std::set<std::string>& includes) {
  std::string code;
  for (const std::string_view name : names) {
    const std::string_view text = embedded_text(core_files(), name);
    for (const std::string_view line : split(text.substr(text.find("#pragma once")), '\n')) {
      if (line.starts_with("#include <")) includes.emplace(line);
      if (line.starts_with("#include") || line == "#pragma once" ||
          (line.empty() && code.ends_with("\n\n")))
        continue;
      (code += line) += '\n';
    }
  }
  return replace_all(code, "wavetune::detail::core", fmt::format("{}::core", name_space));
}

std::string config_code(const Table& table) {
  const auto& names = table.configs.front().entries();
  std::string members;
  std::vector<bool> is_text;
  std::set<std::string> taken;
  for (const auto& entry : names) taken.insert(entry.first);
  for (std::size_t i = 0; i < names.size(); ++i) {
    is_text.push_back(std::ranges::any_of(table.configs, [&](const Config& config) {
      return std::holds_alternative<std::string>(*config.find(names[i].first));
    }));
    std::string member = names[i].first;
    if (!usable_name(member)) {
      for (member = fmt::format("parameter_{}", i); !taken.insert(member).second;) member += '0';
    }
    members += fmt::format("  {} {};\n", is_text.back() ? "const char*" : "std::int64_t", member);
  }
  const auto values = [&](const Config& config) {
    std::size_t i = 0;
    return braced(names, [&](const Config::Entry& entry) {
      const Config::Value& value = *config.find(entry.first);
      return is_text[i++] ? string_literal(to_string(value))
                          : integer_literal(std::get<std::int64_t>(value));
    });
  };
  return fmt::format(
      "struct Config {{\n{}}};\n\n"
      "/// The names of Config's members as the table has them.\n"
      "inline constexpr const char* kParameterNames[] = {};\n\n"
      "/// Every config that can be picked.\n"
      "inline constexpr Config kConfigs[] = {};\n",
      members,
      braced(names, [](const Config::Entry& entry) { return string_literal(entry.first); }),
      braced(table.configs, values, ",\n    "));
}

std::string formula_code(std::string_view name, std::span<const core::Instruction> steps) {
  const auto instruction = [](const core::Instruction& step) {
    return fmt::format("{{core::Opcode({}), {}}}", static_cast<int>(step.op),
                       integer_literal(step.value));
  };
  return fmt::format("inline constexpr core::Instruction {}[] = {};\n", name,
                     braced(steps, instruction));
}

std::string tile_code(const Table& table) {
  std::string formulas;
  std::size_t count = 0;
  const auto formula = [&](const core::Formula& steps) -> std::string {
    if (steps.count == 0) return "{}";
    formulas += formula_code(fmt::format("kFormula{}", count), {steps.steps, steps.count});
    return fmt::format("{{kFormula{}, {}}}", count++, steps.count);
  };
  const std::string tiles = braced(
      tilings(table.family, table.configs),
      [&](const Tiling& tiling) {
        const core::Tile& tile = tiling.tile();
        return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}", tile.m, tile.n, tile.k,
                           tile.split_k, tile.cluster_m, tile.cluster_n, formula(tile.blocks),
                           formula(tile.loops), formula(tile.bytes), tile.pack_heads);
      },
      ",\n    ");
  return fmt::format(
      "{}inline constexpr Tile kTiles[] = {};\ninline constexpr Range kRanges[] = {};\n", formulas,
      tiles, braced(table.family.dimensions, [](const Dimension& range) {
        return fmt::format("{{{}, {}}}", range.min, range.max);
      }));
}

std::string index_list(std::span<const int> indices) {
  return braced(indices, [](int index) { return std::to_string(index); });
}

std::string condition_code(const core::Condition& condition) {
  return fmt::format("Condition{{{}, Condition::Test({}), {}}}.holds(point)", condition.dimension,
                     static_cast<int>(condition.test), integer_literal(condition.value));
}

std::string wave_code(std::span<const ClassModel::Class> classes) {
  const auto curve_text = [](const core::Curve& curve) {
    return fmt::format("{{{}, {}, {}}}", float_literal(curve.sms), float_literal(curve.resident),
                       braced(curve.coefficients, float_literal));
  };
  std::string arrays;
  std::string choices;
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const ClassModel::Class& each = classes[i];
    const auto band_text = [&](const std::vector<int>& band) {
      return fmt::format("band_with(kMembers{0}, kCurves{0}, {1})", i, index_list(band));
    };
    arrays += fmt::format(
        "inline constexpr int kMembers{0}[] = {1};\ninline constexpr Curve kCurves{0}[] = {2};\n"
        "inline constexpr Band kBands{0}[] = {3};\n",
        i, index_list(each.configs), braced(each.model.curves, curve_text, ",\n    "),
        braced(each.model.bands, band_text, ",\n    "));
    choices += "  ";
    for (const core::Condition& condition : each.conditions)
      choices += fmt::format("if ({}) ", condition_code(condition));
    choices += fmt::format("return decide<Floats>(kBands{}[band_of(shape.key(), {})], shape);\n", i,
                           each.model.bands.size());
  }
  return fmt::format(
      R"(constexpr Band band_with(const int* configs, const Curve* curves, std::initializer_list<int> chosen) {{
  Band band;
  for (const int i : chosen) band.add(configs[i], kTiles[configs[i]], curves[i]);
  return band;
}}

{}
#if defined(__AVX512F__)
using Floats = Floats16;
#elif defined(__AVX2__)
using Floats = Floats8;
#else
using Floats = Floats4;
#endif

template <typename ShapeType>
static inline Choice choose(const ShapeType& shape, [[maybe_unused]] const std::int64_t* point) {{
{}}}
)",
      arrays, choices);
}

std::string bilinear_code(const BilinearModel& model, const Table& table) {
  std::string arrays;
  std::size_t count = 0;
  const auto plane_text = [](const core::Plane& plane) {
    return braced(std::array{plane.alpha, plane.beta, plane.gamma, plane.delta}, double_literal);
  };
  const auto macro_text = [&](const BilinearModel::Macro& macro) {
    arrays += fmt::format(
        "inline constexpr Plane kPlanes{0}[] = {1};\ninline constexpr int kMicro{0}[] = {2};\n",
        count, braced(macro.planes, plane_text, ",\n    "), index_list(macro.micro));
    return fmt::format("{{kTiles[{0}], {1}, kPlanes{2}, kMicro{2}, {3}, {{{4}, {5}}}, {6}}}",
                       macro.micro.front(), macro.planes.size() - 1, count++,
                       double_literal(macro.least_us), macro.rows.min, macro.rows.max,
                       double_literal(macro.clusters));
  };
  const std::string macros = braced(model.macros, macro_text, ",\n    ");
  return fmt::format(R"({}inline constexpr Macro kMacros[] = {};
inline constexpr double kAnchors[] = {};

template <typename ShapeType>
static inline Choice choose(const ShapeType& shape, const std::int64_t*) {{
  return decide(Bilinear{{kMacros, {}, kAnchors, {}, {}}}, shape);
}}
)",
                     arrays, macros, braced(model.loop_anchors, double_literal), count,
                     model.loop_anchors.size(), table.device.sms);
}

/// `select`, which takes the family's columns.
std::string front_code(const Family& family) {
  const FamilyDescriptor& descriptor = descriptor_of(family);
  std::vector<std::string> parameters;
  std::vector<std::string> values;
  for (const ShapeColumn& column : columns_of(family)) {
    if (column.is_list) continue;
    values.push_back(column.name + "_value");
    parameters.push_back(
        fmt::format("{} {}{}", column.is_flag ? "bool" : "std::int64_t", values.back(),
                    column.fallback ? fmt::format(" = {}", *column.fallback) : ""));
  }
  std::string formulas;
  std::vector<std::string> mapped;
  for (const std::vector<core::Instruction>& steps : descriptor.mapped_formulas) {
    const std::string name = fmt::format("kMapped{}", mapped.size());
    formulas += formula_code(name, steps);
    mapped.push_back(fmt::format("core::evaluate({}, {}, point)", name, steps.size()));
  }
  for (std::size_t i = 0; formulas.empty() && i < family.dimensions.size(); ++i) {
    mapped.push_back(fmt::format("point[{}]", i));
  }
  if (descriptor.mapping == Mapping::grouped) {
    return fmt::format(
        R"({0}static inline Pick select(const std::int32_t* rows, std::size_t experts, {1}) {{
  core::Grouped shape = core::Grouped::of_rows(rows, experts, 0, 0);
  const std::int64_t point[] = {{shape.experts, shape.total, {2}}};
  shape.n = {3};
  shape.k = {4};
  return pick(shape, point);
}}

/// For when the rows of each expert are known only on the GPU.
static inline Pick select_total(std::int64_t rows, std::int64_t experts, {1}) {{
  const std::int64_t point[] = {{experts, rows, {2}}};
  std::int32_t stand_ins[core::Grouped::kStandIns];
  return pick(core::Grouped::of_total(rows, experts, {3}, {4}, stand_ins), point);
}}
)",
        formulas, fmt::join(parameters, ", "), fmt::join(values, ", "), mapped[2], mapped[3]);
  }
  if (descriptor.mapping == Mapping::formulas) mapped = {"point", std::to_string(values.size())};
  constexpr std::array kCoreTypes{"Gemm", "Grouped", "Attention", "Custom"};
  return fmt::format(R"({}static inline Pick select({}) {{
  const std::int64_t point[] = {{{}}};
  return pick(core::{}{{{}}}, point);
}}
)",
                     formulas, fmt::join(parameters, ", "), fmt::join(values, ", "),
                     kCoreTypes.at(static_cast<std::size_t>(descriptor.mapping)),
                     fmt::join(mapped, ", "));
}

}  // namespace

std::string to_cpp_header(const Table& table, std::string_view name_space) {
  with_given(table, {});  // It names the given values that are missing.
  const std::string dotted = replace_all(std::string(name_space), "::", "\n");
  if (name_space.find('\n') != std::string_view::npos ||
      !std::ranges::all_of(split(dotted, '\n'), usable_name)) {
    reject("{} cannot be a C++ namespace; use a name such as my_gemm", quote(name_space));
  }
  std::vector<std::string_view> files{"family/core/shapes.hpp", "family/core/formula.hpp",
                                      "family/core/mapping.hpp"};
  const auto* const paper = std::get_if<BilinearModel>(&table.model);
  if (paper == nullptr) {
    files.insert(files.end(), {"select/core/condition.hpp", "select/core/wave_terms.hpp",
                               "select/core/wave_band.hpp", "select/core/wave.hpp"});
  } else {
    files.emplace_back("select/core/bilinear.hpp");
  }
  std::set<std::string> includes{"#include <initializer_list>"};
  const std::string core = core_code(files, name_space, includes);

  return fmt::format(
      R"(// Generated by `wavetune export`; do not edit. Needs C++17, and GCC 12 or Clang 12 or newer.
// The interface is at the end: Config, kConfigs, Pick and select().
#pragma once

{includes}

// A fused or reordered operation could change a close pick, and hosts would then disagree.
#ifdef __FAST_MATH__
#error "compile this header without -ffast-math"
#endif
#ifdef __clang__
#pragma float_control(push)
#pragma clang fp contract(off)
#else
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off")
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpsabi"
#endif
{core}namespace {space}::core {{

{tiles}{model}
}}  // namespace {space}::core

namespace {space} {{

inline constexpr const char* kDevice = {device};

{configs}
struct Pick {{
  /// An index into kConfigs; -1 if the shape is not valid.
  int config;
  float predicted_us;
  /// False if the shape lies outside the profiled range.
  bool in_range;
}};

template <typename ShapeType, std::size_t kDimensions>
static inline Pick pick(const ShapeType& shape, const std::int64_t (&point)[kDimensions]) {{
  if (!shape.valid()) return {{-1, 0, false}};
  const core::Choice choice = core::choose(shape, point);
  return {{choice.config, choice.predicted_us, core::within(core::kRanges, point, kDimensions)}};
}}

{front}
}}  // namespace {space}

#ifdef __clang__
#pragma float_control(pop)
#else
#pragma GCC diagnostic pop
#pragma GCC pop_options
#endif
)",
      fmt::arg("includes", fmt::to_string(fmt::join(includes, "\n"))), fmt::arg("core", core),
      fmt::arg("space", name_space), fmt::arg("tiles", tile_code(table)),
      fmt::arg("model",
               paper != nullptr ? bilinear_code(*paper, table) : wave_code(classes_of(table))),
      fmt::arg("device", string_literal(table.device.name)),
      fmt::arg("configs", config_code(table)), fmt::arg("front", front_code(table.family)));
}

}  // namespace wavetune::detail
