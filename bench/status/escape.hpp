// Keeps users' text, such as the name of a host, a program or a source file, from acting as anything but text.
#pragma once

#include <array>
#include <charconv>
#include <rondo/util/json_string.hpp>
#include <string>
#include <string_view>

namespace status_tool {

// Whether a character moves the cursor, starts an escape sequence, or changes the direction of the text after it.
inline bool is_control(std::string_view character) {
  const auto within = [&](std::string_view first, std::string_view last) {
    return character >= first && character <= last;
  };
  return character < " " || within("\x7f", "\xc2\x9f") || within("\xe2\x80\xa8", "\xe2\x80\xaf") ||
         within("\xe2\x81\xa5", "\xe2\x81\xaa");
}

// Valid UTF-8 on one line. Each byte of a control character, and each that is not UTF-8, becomes \xNN.
inline std::string printable(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    const std::size_t length = static_cast<unsigned char>(bytes[0]) < 0x80 ? 1 : rondo::detail::utf8_sequence(bytes);
    if (length == 0 || is_control(bytes.substr(0, length))) {
      out += "\\x" + rondo::detail::hex(bytes.substr(0, 1));
      bytes.remove_prefix(1);
    } else {
      out += bytes.substr(0, length);
      bytes.remove_prefix(length);
    }
  }
  return out;
}

// The shortest decimal that reads back as the same number, whatever the locale.
inline std::string decimal(double number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

}  // namespace status_tool
