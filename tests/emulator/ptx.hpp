// Reads the kernels of a PTX text.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace wavetune::emulator {

/// Every register, number and symbol of a kernel has a slot, with a value in each lane.
using Slot = std::size_t;

/// A vector or a tensor's address has several slots.
struct Operand {
  std::vector<Slot> slots;
  std::int64_t offset = 0;

  Slot operator[](std::size_t i) const { return slots.at(i); }
};

struct Statement {
  std::string opcode;
  /// The opcode, split at its dots.
  std::vector<std::string> parts;
  std::vector<Operand> operands;
  Slot guard = 0;
  bool guard_negated = false;
  /// Of a branch: the index of a statement.
  std::size_t target = 0;

  [[nodiscard]] bool has(std::string_view part) const {
    return std::ranges::find(parts, part) != parts.end();
  }
  [[nodiscard]] Slot slot(std::size_t operand) const { return operands.at(operand)[0]; }
};

struct Variable {
  std::string name;
  /// Such as ".shared".
  std::string space;
  /// None for dynamic shared memory. A global variable's hold its value.
  std::vector<std::byte> bytes;
};

struct Function {
  std::vector<Statement> statements;
  /// With those of the whole text. Parameters are in their order.
  std::vector<Variable> variables;
  std::map<std::string, Slot> slots;
};

Function read_function(std::string_view ptx, std::string_view name);

/// The bits of a number such as -1, 0xff or 0f3F800000.
std::uint64_t number_bits(const std::string& text);

/// Of a type such as "f32", without its dot.
std::size_t type_bytes(std::string_view type);

}  // namespace wavetune::emulator
