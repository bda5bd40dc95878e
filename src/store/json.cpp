#include "store/json.hpp"

#include "base/fail.hpp"
#include "store/encoding.hpp"

namespace wavetune::detail {
namespace {

constexpr int kDeepestNesting = 32;

/// Also bounds the nesting: the parser keeps its own stack, but copying or printing a deep value
/// would overflow ours.
std::string without_non_finite(std::string_view text) {
  std::string result;
  std::size_t copied = 0;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kDeepestNesting) {
      reject("it nests deeper than {} levels", kDeepestNesting);
    }
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (c != word.front() || !text.substr(i).starts_with(word)) continue;
      result.append(text.substr(copied, i - copied)).append("null");
      copied = i + word.size();
      i = copied - 1;
    }
  }
  return result.append(text.substr(copied));
}

}  // namespace

nlohmann::json parse_json(std::string text) {
  if (text.size() > kLargestJsonBytes) reject("it is larger than 16 MiB");
  text = without_non_finite(to_utf8(std::move(text)));
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    reject("it is not JSON, or is cut short (at byte {})", error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    reject("it holds a number that is too large");
  }
}

}  // namespace wavetune::detail
