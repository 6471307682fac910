// The text of one option or environment variable together with its origin, and the synonyms that keywords accept.
#pragma once

#include <array>
#include <rondo/core/error.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace rondo::detail {

// For each keyword, the other ways in which people write it.
inline constexpr std::array<std::pair<std::string_view, std::string_view>, 11> synonyms{{
    {"automatic", "auto default"},
    {"off", "none no false 0 disable disabled quiet silent error"},
    {"none", "off no false 0 disable disabled"},
    {"on", "yes true 1 enable enabled"},
    {"warning", "warn warnings auto default"},
    {"info", "debug trace verbose on yes true 1"},
    {"encrypted", "encrypt encryption tls on yes true 1"},
    {"authenticated", "authenticate authentication auth"},
    {"shm", "sm shmem"},
    {"ofi", "libfabric"},
    {"shm+ofi", "shm+libfabric"},
}};

inline bool matches_keyword(std::string_view word, std::string_view name) {
  const std::string typed = keyword(word);
  for (const auto& [canonical, alternatives] : synonyms)
    if (canonical == name && is_one_of(typed, alternatives)) return true;
  return typed == name;
}

// A value and where the user wrote it, so that the code that finds it invalid can name the source.
struct setting {
  std::string origin;  // "options.ports" or "RONDO_PORTS"
  std::string value;   // empty if unset

  [[noreturn, gnu::cold]] void refuse(std::string_view reason) const {
    fail(errc::invalid_argument, origin, "=", in_quotes(value), ": ", reason);
  }

  // Returns the index of `word` in `names`, allowing synonyms. Throws an error that lists the names if it is none of
  // them.
  [[nodiscard]] std::size_t choose(std::string_view word, std::span<const std::string_view> names) const {
    std::string all;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (matches_keyword(word, names[i])) return i;
      all += text(i == 0 ? "" : ", ", names[i]);
    }
    refuse(text("expected one of ", all));
  }
};

}  // namespace rondo::detail
