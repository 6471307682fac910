// The one exception that rondo throws.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <rondo/util/text.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo {

enum class errc : std::uint8_t {
  invalid_argument = 1,  // refused before anything was sent
  mismatch,              // ranks differ in a call, or in a setting that must agree
  peer_lost,             // a rank died, or left while others still call
  unreachable,           // a rank is frozen or cut off
  timeout,               // a live rank has not made the call
  aborted,               // some rank called abort, or was stopped
  bootstrap,             // start-up failed
  transport,             // moving data failed
  device,                // a device or its library failed
};

constexpr std::string_view to_string(errc code) {
  constexpr std::array<std::string_view, 9> names{"invalid_argument", "mismatch",  "peer_lost",
                                                  "unreachable",      "timeout",   "aborted",
                                                  "bootstrap",        "transport", "device"};
  return names.at(static_cast<std::size_t>(code) - 1);
}

class error : public std::runtime_error {
 public:
  [[gnu::cold, gnu::noinline]] error(errc code, std::string_view message, std::vector<int> ranks = {})
      : std::runtime_error{detail::text(prefix, message)},
        code_{code},
        ranks_{std::make_shared<const std::vector<int>>(std::move(ranks))} {}

  [[nodiscard]] errc code() const noexcept { return code_; }

  // The ranks at fault, in ascending order. Empty when the fault lies with none.
  [[nodiscard]] const std::vector<int>& ranks() const noexcept { return *ranks_; }

  // `what()` without the library's name in front.
  [[nodiscard]] std::string_view message() const noexcept { return std::string_view{what()}.substr(prefix.size()); }

 private:
  static constexpr std::string_view prefix = "rondo: ";

  errc code_;
  std::shared_ptr<const std::vector<int>> ranks_;  // shared, so that copying an exception cannot throw
};

namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(errc code, std::initializer_list<int> ranks,
                                                               std::initializer_list<text_arg> pieces) {
  throw error{code, concatenate(pieces), ranks};
}

[[noreturn]] void fail(errc code, const auto&... pieces) { throw_error(code, {}, {pieces...}); }

[[noreturn]] void blame(int rank, errc code, const auto&... pieces) { throw_error(code, {rank}, {pieces...}); }

}  // namespace detail
}  // namespace rondo
