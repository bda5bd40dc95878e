#include "family/expression.hpp"

#include <algorithm>
#include <cctype>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace wavetune::detail {
namespace {

using core::Opcode;

constexpr std::size_t kLongestText = 4096;
/// A level of nesting keeps at most three values waiting: a first argument, a sum and a product.
constexpr int kDeepestNesting = core::kFormulaDepth / 3 - 1;

class Parser {
 public:
  Parser(std::string_view text, std::vector<core::Instruction>& steps,
         std::vector<std::string>& names)
      : text_(text), steps_(steps), names_(names) {}

  void parse() {
    sum(0);
    skip_spaces();
    if (at_ < text_.size()) complain("an operator");
  }

 private:
  [[noreturn]] void complain(std::string_view wanted) const {
    reject("in the expression {}, character {}: expected {}", quote(text_), at_ + 1, wanted);
  }

  void skip_spaces() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) complain(quote(token));
  }

  std::string_view word() {
    skip_spaces();
    const std::size_t start = at_;
    while (at_ < text_.size() &&
           (std::isalnum(static_cast<unsigned char>(text_[at_])) != 0 || text_[at_] == '_')) {
      ++at_;
    }
    return text_.substr(start, at_ - start);
  }

  void sum(int depth) {
    if (depth > kDeepestNesting) {
      reject("the expression {} nests deeper than {} levels", quote(text_), kDeepestNesting);
    }
    product(depth);
    for (bool plus = false; (plus = take("+")) || take("-");) {
      product(depth);
      steps_.push_back({plus ? Opcode::add : Opcode::subtract, 0});
    }
  }

  void product(int depth) {
    operand(depth);
    for (;;) {
      Opcode op = Opcode::divide;
      if (take("*")) {
        op = Opcode::multiply;
      } else if (take("%")) {
        op = Opcode::modulo;
      } else if (!take("//") && !take("/")) {
        return;
      }
      operand(depth);
      steps_.push_back({op, 0});
    }
  }

  void operand(int depth) {
    if (take("(")) {
      sum(depth + 1);
      expect(")");
      return;
    }
    const std::string_view token = word();
    if (const auto number = parse_integer(token)) {
      steps_.push_back({Opcode::constant, *number});
    } else if (!is_identifier(token)) {
      at_ -= token.size();
      complain("a name, an integer or \"(\"");
    } else if (take("(")) {
      call(token, depth);
    } else {
      const auto known = std::ranges::find(names_, token);
      steps_.push_back({Opcode::variable, known - names_.begin()});
      if (known == names_.end()) names_.emplace_back(token);
    }
  }

  void call(std::string_view function, int depth) {
    if (function != "cdiv" && function != "min" && function != "max") {
      reject("the expression {} calls {}; there are cdiv, min and max", quote(text_),
             quote(function));
    }
    sum(depth + 1);
    expect(",");
    sum(depth + 1);
    expect(")");
    steps_.push_back({function == "cdiv"  ? Opcode::cdiv
                      : function == "min" ? Opcode::min
                                          : Opcode::max,
                      0});
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::vector<core::Instruction>& steps_;
  std::vector<std::string>& names_;
};

}  // namespace

Expression::Expression(std::string_view text) : text_(text) {
  if (text.size() > kLongestText) {
    reject("the expression {} is longer than {} characters", quote(text), kLongestText);
  }
  if (!trim(text).empty()) Parser(text, steps_, names_).parse();
}

std::vector<core::Instruction> Expression::bind(std::span<const Dimension> dimensions,
                                                const Config& config) const {
  std::vector<core::Instruction> bound = steps_;
  for (core::Instruction& step : bound) {
    if (step.op != Opcode::variable) continue;
    const std::string& name = names_[step.value];
    const auto dimension = std::ranges::find(dimensions, name, &Dimension::name);
    if (dimension != dimensions.end()) {
      step.value = dimension - dimensions.begin();
    } else if (config.find(name) != nullptr) {
      step = {Opcode::constant, config.at(name)};
    } else {
      reject("the expression {} names {}, which is neither a dimension nor a parameter of [{}]",
             quote(text_), quote(name), to_string(config));
    }
  }
  return bound;
}

}  // namespace wavetune::detail
