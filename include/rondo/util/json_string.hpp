// Encodes arbitrary bytes as a JSON string.
#pragma once

#include <rondo/util/text.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

// The length of the well-formed UTF-8 sequence of two or more bytes that starts `bytes`, or zero.
inline std::size_t utf8_sequence(std::string_view bytes) {
  const auto at = [&](std::size_t i) { return i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0U; };
  const unsigned first = at(0);
  const std::size_t length = first < 0xc2 || first > 0xf4 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  const unsigned second_min = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
  const unsigned second_max = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
  for (std::size_t i = 1; i < length; ++i)
    if (at(i) < (i == 1 ? second_min : 0x80) || at(i) > (i == 1 ? second_max : 0xbf)) return 0;
  return length;
}

// The result includes the quotes. A byte that is not valid UTF-8 becomes U+FFFD, the replacement character.
[[gnu::cold]] inline std::string json_string(std::string_view bytes) {
  std::string out = "\"";
  for (std::size_t used = 0; !bytes.empty(); bytes.remove_prefix(used)) {
    const auto c = static_cast<unsigned char>(bytes[0]);
    used = c < 0x80 ? 1 : utf8_sequence(bytes);
    if (used == 0) {
      out += "\\ufffd";
      used = 1;
    } else if (c < ' ' || c == '"' || c == '\\') {
      out += "\\u00" + hex(bytes.substr(0, 1));
    } else {
      out += bytes.substr(0, used);
    }
  }
  return out + '"';
}

}  // namespace rondo::detail
