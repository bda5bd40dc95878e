#include "emulator/ptx.hpp"

#include <cstring>
#include <ranges>
#include <span>
#include <stdexcept>

namespace wavetune::emulator {
namespace {

using Words = std::span<const std::string>;

/// Each sign of punctuation is a word too.
std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const bool comment = text.starts_with("//");
    const std::size_t length = std::clamp<std::size_t>(
        text.find_first_of(comment ? "\n" : " \t\n,;{}[]()|+@!=/"), 1, text.size());
    if (!comment && std::isspace(text[0]) == 0) words.emplace_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return words;
}

Words up_to(Words words, std::string_view ends) {
  return {words.begin(), std::ranges::find_if(words, [&](const std::string& word) {
            return word.size() == 1 && ends.find(word) != std::string::npos;
          })};
}

bool declares(const std::string& word) {
  return word == ".global" || word == ".shared" || word == ".local" || word == ".param";
}

Variable read_variable(Words words) {
  const std::size_t after_name = up_to(words, "[=,;)").size();
  Variable variable{words[after_name - 1], words[0]};
  const std::size_t each = type_bytes(words[after_name - 2].substr(1));
  const std::string& length = words[after_name + 1];
  variable.bytes.resize(words[after_name] != "[" ? each
                        : length == "]"          ? 0
                                                 : each * std::stoul(length));
  if (variable.space != ".global") return variable;
  std::byte* to = variable.bytes.data();
  for (const std::string& word : up_to(words, ";").subspan(up_to(words, "=;").size())) {
    if (std::isdigit(word.back()) == 0 && std::isdigit(word[0]) == 0) continue;
    const std::uint64_t bits = number_bits(word);
    to = std::copy_n(reinterpret_cast<const std::byte*>(&bits), each, to);
  }
  return variable;
}

Statement read_statement(Words words, std::map<std::string, Slot>& slots) {
  const auto slot = [&](const std::string& name) {
    return slots.emplace(name, slots.size()).first->second;
  };
  Statement statement{.guard = slot("1")};
  std::size_t at = 0;
  if (words[0] == "@") {
    statement.guard_negated = words[1] == "!";
    at = statement.guard_negated ? 3 : 2;
    statement.guard = slot(words[at - 1]);
  }
  statement.opcode = words[at];
  for (const auto part : std::views::split(statement.opcode, '.')) {
    statement.parts.emplace_back(part.begin(), part.end());
  }
  int depth = 0;
  for (bool starts = true; ++at < words.size();) {
    if (starts) statement.operands.emplace_back();
    const std::string& word = words[at];
    starts = word == "," && depth == 0;
    if (word == "[" || word == "{") {
      ++depth;
    } else if (word == "]" || word == "}") {
      --depth;
    } else if (word == "+") {
      statement.operands.back().offset = std::stoll(words[++at]);
    } else if (word == "!") {
      throw std::runtime_error("a negated operand of " + statement.opcode + " is not emulated");
    } else if (word != "," && word != "|") {
      statement.operands.back().slots.push_back(slot(word));
    }
  }
  return statement;
}

/// `words` start at the opening brace. The registers of inner scopes may share a slot, as they live
/// for an instant; their labels repeat, and so are looked for behind a branch first.
void read_body(Words words, Function& function) {
  std::map<std::string, std::size_t> labels;
  std::map<std::size_t, std::string> forward;
  int depth = 0;
  do {
    const std::string& first = words[0];
    std::size_t length = 1;
    if (first == "{" || first == "}") {
      depth += first == "{" ? 1 : -1;
    } else if (first.ends_with(':')) {
      labels[first] = function.statements.size();
    } else {
      length += up_to(words, ";").size();
      if (declares(first)) function.variables.push_back(read_variable(words));
      if (first[0] != '.') {
        Statement statement = read_statement(words.first(length - 1), function.slots);
        if (const std::string label = words[length - 2] + ":"; labels.contains(label)) {
          statement.target = labels[label];
        } else if (statement.has("bra")) {
          forward[function.statements.size()] = label;
        }
        function.statements.push_back(std::move(statement));
      }
    }
    words = words.subspan(length);
  } while (depth > 0);
  for (const auto& [branch, label] : forward) function.statements[branch].target = labels.at(label);
}

}  // namespace

Function read_function(std::string_view ptx, std::string_view name) {
  const std::vector<std::string> words = words_of(ptx);
  Function function;
  int depth = 0;
  bool found = false;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const Words rest = Words(words).subspan(i);
    found = found || (words[i - 1] == ".entry" && words[i] == name);
    if (found && words[i] == "{") {
      read_body(rest, function);
      return function;
    }
    depth += (words[i] == "{" ? 1 : 0) - (words[i] == "}" ? 1 : 0);
    if (depth == 0 && declares(words[i]) && (found || words[i] != ".param")) {
      function.variables.push_back(read_variable(rest));
    }
  }
  throw std::runtime_error("there is no kernel " + std::string(name));
}

std::uint64_t number_bits(const std::string& text) {
  const bool is_float = text.starts_with("0f") || text.starts_with("0d");
  return is_float ? std::stoull(text.substr(2), nullptr, 16) : std::stoull(text, nullptr, 0);
}

std::size_t type_bytes(std::string_view type) {
  return std::stoul(std::string(type.substr(1))) / 8;
}

}  // namespace wavetune::emulator
