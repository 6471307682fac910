// Keeps a network library from taking the program's signals, or the numbers of its standard streams.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <csignal>
#include <mutex>
#include <rondo/os/descriptor.hpp>
#include <string_view>

namespace rondo::detail::os {

// Threads that start while it lives take no signals. Handlers that UCX, libfabric or a provider installs meanwhile are
// taken out again, unless they are `wanted`. Some turn a crash into exit status 1.
class signal_guard {
 public:
  [[gnu::cold]] explicit signal_guard(bool (*wanted)(int signal) = nullptr) : wanted_{wanted} {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &mask_);
    for (std::size_t number = 1; number < before_.size(); ++number)
      ::sigaction(static_cast<int>(number), nullptr, &before_[number]);
  }
  signal_guard(const signal_guard&) = delete;
  signal_guard& operator=(const signal_guard&) = delete;

  [[gnu::cold]] ~signal_guard() {
    for (std::size_t number = 1; number < before_.size(); ++number) {
      if (wanted_ != nullptr && wanted_(static_cast<int>(number))) continue;
      struct sigaction now{};
      ::sigaction(static_cast<int>(number), nullptr, &now);
      if (now.sa_handler != before_[number].sa_handler && is_a_guests(now.sa_handler))
        ::sigaction(static_cast<int>(number), &before_[number], nullptr);
    }
    ::pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
  }

 private:
  // Another of the program's threads may have installed one of its own.
  static bool is_a_guests(void (*handler)(int)) {
    Dl_info home{};
    if (::dladdr(reinterpret_cast<void*>(handler), &home) == 0 || home.dli_fname == nullptr) return false;
    std::string_view file = home.dli_fname;
    file.remove_prefix(file.rfind('/') + 1);
    return file.starts_with("libucs") || file.starts_with("libfabric") || file.starts_with("libpsm") ||
           file.starts_with("libinfinipath") || file.ends_with("-fi.so");
  }

  static inline std::mutex turn;

  std::scoped_lock<std::mutex> guard_{turn};
  standard_stream_guard streams_;
  bool (*wanted_)(int);
  sigset_t mask_{};
  std::array<struct sigaction, 32> before_{};
};

}  // namespace rondo::detail::os
