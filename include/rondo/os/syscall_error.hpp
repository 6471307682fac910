// Turns a failed system call into a rondo::error.
#pragma once

#include <sys/resource.h>

#include <cerrno>
#include <rondo/core/error.hpp>
#include <string>
#include <string_view>
#include <system_error>

namespace rondo::detail::os {

// The text of strerror, with advice added if the process has run out of descriptors.
inline std::string errno_text(int errnum) {
  std::string message = std::generic_category().message(errnum);
  if (rlimit limit{}; errnum == EMFILE && ::getrlimit(RLIMIT_NOFILE, &limit) == 0)
    message += text(" (the limit is ", limit.rlim_cur,
                    "; a rank needs up to 40, plus one for each peer, and more with striping, UCX or libfabric; raise "
                    "it with ulimit -n)");
  return message;
}

// Throws "cannot ACTION: REASON".
[[noreturn, gnu::cold, gnu::noinline]] inline void fail_to(std::string_view action, int errnum) {
  fail(errc::transport, "cannot ", action, ": ", errno_text(errnum));
}

// Passes on the result of a call that returns a negative number and sets errno on failure, or throws.
template <class Result>
Result check(Result result, std::string_view action) {
  if (result < 0) fail_to(action, errno);
  return result;
}

// Whether the non-blocking call that just failed only needs to be retried.
inline bool would_block() { return errno == EAGAIN || errno == EINTR; }

}  // namespace rondo::detail::os
