// Evaluates a parsed integer expression.
#pragma once

#include <cstddef>
#include <cstdint>

namespace wavetune::detail::core {

enum class Opcode { constant, variable, add, subtract, multiply, divide, modulo, cdiv, min, max };

/// One step of a formula in postfix order. `value` is the constant, or the variable's index.
struct Instruction {
  Opcode op;
  std::int64_t value;
};

/// The most values that a formula holds at once. The parser enforces it.
constexpr int kFormulaDepth = 64;

/// a = a op b. Division rounds down, as Python's does. False on overflow or division by zero.
inline bool apply(Opcode op, std::int64_t& a, std::int64_t b) {
  if (op == Opcode::add) return !__builtin_add_overflow(a, b, &a);
  if (op == Opcode::subtract) return !__builtin_sub_overflow(a, b, &a);
  if (op == Opcode::multiply) return !__builtin_mul_overflow(a, b, &a);
  if (op == Opcode::min || op == Opcode::max) {
    if ((b < a) == (op == Opcode::min)) a = b;
    return true;
  }
  if (b == 0 || (b == -1 && a == INT64_MIN)) return false;
  std::int64_t quotient = a / b;
  std::int64_t remainder = a % b;
  if (remainder != 0 && (remainder < 0) != (b < 0)) {
    --quotient;
    remainder += b;
  }
  a = op == Opcode::modulo ? remainder : quotient + (op == Opcode::cdiv && remainder != 0 ? 1 : 0);
  return true;
}

/// The formula's value, or -1 if it overflows, divides by zero or is negative. No steps give 0.
inline std::int64_t evaluate(const Instruction* steps, std::size_t count,
                             const std::int64_t* variables) {
  std::int64_t stack[kFormulaDepth + 1];
  stack[0] = 0;
  int top = 0;
  for (const Instruction* step = steps; step != steps + count; ++step) {
    if (step->op == Opcode::constant || step->op == Opcode::variable) {
      stack[++top] = step->op == Opcode::constant ? step->value : variables[step->value];
    } else if (top < 2 || !apply(step->op, stack[top - 1], stack[top])) {
      return -1;
    } else {
      --top;
    }
  }
  return stack[top] < 0 ? -1 : stack[top];
}

}  // namespace wavetune::detail::core
