#include "store/encoding.hpp"

#include <algorithm>
#include <string_view>

namespace wavetune::detail {
namespace {

constexpr char32_t kReplacement = 0xfffd;

bool is_surrogate(char32_t code) { return code >= 0xd800 && code < 0xe000; }

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int trailing = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80U >> trailing | code >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i)
    text += static_cast<char>(0x80U | (code >> 6 * i & 0x3fU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at + 1 >= bytes.size()) return 0;
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xfc00U) == 0xd800 && (unit(at + 2) & 0xfc00U) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ffU) << 10 | (unit(at) & 0x3ffU));
    }
    append_utf8(text, is_surrogate(code) ? kReplacement : code);
  }
  return text;
}

/// The length of the multi-byte sequence at the start of `bytes`; 0 if there is no valid one.
std::size_t sequence_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (bytes.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) code = code << 6 | (bytes[i] & 0x3fU);
  std::string shortest;
  append_utf8(shortest, code);
  return code <= 0x10ffff && !is_surrogate(code) && shortest == bytes.substr(0, length) ? length
                                                                                        : 0;
}

std::string repaired(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const auto lead = static_cast<unsigned char>(bytes[0]);
    const std::size_t length = lead < 0x80 ? 1 : sequence_length(bytes);
    if (length == 0) append_utf8(text, lead);
    text += bytes.substr(0, length);
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (bytes.size() >= 2 && (bytes.starts_with("\xff\xfe") || bytes[1] == '\0')) {
    bytes = from_utf16(bytes, false);
  } else if (bytes.size() >= 2 && (bytes.starts_with("\xfe\xff") || bytes[0] == '\0')) {
    bytes = from_utf16(bytes, true);
  } else if (std::ranges::any_of(bytes, [](unsigned char c) { return c >= 0x80; })) {
    bytes = repaired(bytes);
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

}  // namespace wavetune::detail
