// The description of a built-in op. The commands, the bindings, the warm-up and the benchmarks go
// over all that are registered; see docs/extending.md.
#pragma once

#include <any>

#include "base/data_type.hpp"
#include "base/device.hpp"
#include "family/descriptor.hpp"
#include "ops/call.hpp"
#include "wavetune/cuda_kernel.hpp"

namespace wavetune::detail {

/// What a caller fixes and the kernel is compiled for, such as a head size or a layout.
struct Trait {
  std::string name;
  /// The usual one first.
  std::vector<std::int64_t> values;
  /// Whether each value is tuned apart. Otherwise the table of the usual one serves all.
  bool own_table = true;
};

/// All that a kernel is built for, but for its config.
struct Target {
  Device device;
  DataType type = DataType::bf16;
  /// A value for each of the op's traits.
  Config traits;
};

/// One config of an op, read into the op's own struct. That has `config()`, and
/// `program(device, type)`, which throws InputError if the config cannot run there.
class Variant {
 public:
  template <typename Own>
  Variant(const Own& own)  // NOLINT(google-explicit-constructor)
      : config(own.config()),
        program([own](const Target& target) { return own.program(target.device, target.type); }),
        own_(own) {}

  template <typename Own>
  [[nodiscard]] const Own& as() const {
    return std::any_cast<const Own&>(own_);
  }

  /// With every parameter.
  Config config;
  std::function<Program(const Target&)> program;

 private:
  std::any own_;
};

/// How to pick when there is no table, and the baseline that tables are measured against.
struct DefaultRule {
  std::vector<Config> configs;
  /// An index into `configs`, for a valid point of the op's family.
  std::function<std::size_t(PointView)> pick;
};

struct Op {
  /// For commands and files.
  std::string name;
  /// For messages, such as "the built-in GEMM".
  std::string title;
  /// The usual one first. Types of one width share a table.
  std::vector<DataType> types{DataType::bf16, DataType::fp16};
  std::vector<Trait> traits;

  // An op with nothing to tune leaves these five out.
  /// With the ranges that it is profiled in.
  Family (*family)(const Config& traits) = nullptr;
  /// Throws InputError for a config that is not the op's.
  Variant (*variant)(const Config& config, const Config& traits) = nullptr;
  /// The configs that are worth trying.
  std::vector<Config> (*space)(const Target&) = nullptr;
  DefaultRule (*default_rule)(const Target&) = nullptr;
  /// The buffers, launch, reference and check shapes for the tuner. Its `buffers` throws InputError
  /// for a shape that the op does not take.
  CudaKernel (*harness)(const Target&) = nullptr;

  /// Its kernels that have no config.
  std::vector<Program> (*helpers)(DataType) = [](DataType) { return std::vector<Program>(); };
  std::vector<OpCall> calls;

  /// Each combination of the traits' values, the last trait changing fastest. With `tables_only`,
  /// just those that have a table of their own.
  [[nodiscard]] std::vector<Config> trait_values(bool tables_only = false) const;
  /// With the usual type, and the usual value of each trait that `given` lacks.
  [[nodiscard]] Target target(const Device& device, const Config& given = {}) const;
  /// These give the place of a type or a trait's value. They throw InputError if it has none.
  std::size_t type_index(DataType type) const;
  std::size_t trait_index(std::size_t trait, std::int64_t value) const;

  /// As the tuner sees it, with the whole space. Throws Error unless the GPU is a Hopper.
  [[nodiscard]] CudaKernel tunable(const Target& target) const;
  [[nodiscard]] Config default_config(const Target& target, const Shape& shape) const;
  /// All that a table of the target can need at run time: its configs in each type and with each
  /// value of a trait that it serves, then the helpers.
  [[nodiscard]] std::vector<Program> programs(const Target& target,
                                              std::span<const Config> configs) const;
};

/// Call it from the initialiser of a constant.
const Op& register_op(const Op& op);

/// By name; with `tuned_only`, those that have something to tune.
std::vector<const Op*> all_ops(bool tuned_only = false);
/// Null if there is none.
const Op* find_op(std::string_view name);

/// Throws Error unless the GPU is a Hopper.
void require_hopper(const Device& device);

}  // namespace wavetune::detail
