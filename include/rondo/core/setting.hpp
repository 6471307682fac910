// One option's value.
#pragma once

#include <rondo/core/error.hpp>
#include <span>
#include <string>
#include <string_view>

namespace rondo::detail {

// A value together with where the user wrote it, so that whoever finds it bad can say so.
struct setting {
  std::string origin;  // "options.ports" or "RONDO_PORTS"
  std::string value;   // empty if unset

  [[noreturn, gnu::cold]] void refuse(std::string_view why) const {
    fail(errc::invalid_argument, origin, "=", in_quotes(value), ": ", why);
  }

  // Which of `names` is `word`?
  [[nodiscard, gnu::cold]] std::size_t choose(std::string_view word, std::span<const std::string_view> names) const {
    const std::string wanted = keyword(word);
    std::string all;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i] == wanted) return i;
      all += text(i == 0 ? "" : ", ", names[i]);
    }
    refuse(text("expected one of ", all));
  }
};

}  // namespace rondo::detail
