#include "store/encoding.hpp"

#include <iconv.h>

#include <cstdint>
#include <optional>

#include "base/fail.hpp"

namespace wavetune::detail {
namespace {

std::optional<std::string> decode(std::string bytes, const char* charset) {
  // A character takes at most half as much again as in UTF-16.
  std::string text(bytes.size() + bytes.size() / 2, '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", charset);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) fail("iconv cannot read {}", charset);
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  return unread == 0 ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return bytes.substr(3);
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return bytes;
  auto text = decode(std::move(bytes), "UTF-16");
  if (!text) reject("it starts as UTF-16, but is cut short or damaged");
  return std::move(*text);
}

bool is_utf8(std::string text) { return decode(std::move(text), "UTF-8").has_value(); }

}  // namespace wavetune::detail
