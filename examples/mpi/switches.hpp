// Reads a variable that is on or off. Both of the interposer's libraries use it, so it needs only libc.
#pragma once

#include <strings.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace rondo_mpi {

inline bool is_switched_on(const char* name) {
  constexpr const char* blanks = " \t\r\n";
  const char* value = std::getenv(name);
  if (value == nullptr) return false;
  value += std::strspn(value, blanks);
  const std::size_t length = std::strcspn(value, blanks);
  for (const char* const off : {"", "0", "off", "no", "false"})  // NOLINT(readability-use-anyofallof)
    if (length == std::strlen(off) && ::strncasecmp(value, off, length) == 0) return false;
  return true;
}

}  // namespace rondo_mpi
