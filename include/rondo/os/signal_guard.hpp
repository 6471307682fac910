// Keeps a network library, while it initialises, from taking over the program's signals or the descriptors of closed
// standard streams.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <csignal>
#include <mutex>
#include <rondo/os/descriptor.hpp>
#include <string_view>

namespace rondo::detail::os {

// Blocks all signals while it lives, so threads that the library starts meanwhile inherit that mask. The destructor
// removes signal handlers that UCX, libfabric or a provider has installed, unless `keep_handler` says otherwise. Some
// of those handlers turn a crash into exit status 1.
class signal_guard {
 public:
  explicit signal_guard(bool (*keep_handler)(int signal) = nullptr) : keep_handler_{keep_handler} {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &saved_mask_);
    for (std::size_t number = 1; number < saved_actions_.size(); ++number)
      ::sigaction(static_cast<int>(number), nullptr, &saved_actions_[number]);
  }
  signal_guard(const signal_guard&) = delete;
  signal_guard& operator=(const signal_guard&) = delete;

  ~signal_guard() {
    for (std::size_t number = 1; number < saved_actions_.size(); ++number) {
      if (keep_handler_ != nullptr && keep_handler_(static_cast<int>(number))) continue;
      struct sigaction current{};
      ::sigaction(static_cast<int>(number), nullptr, &current);
      if (current.sa_handler != saved_actions_[number].sa_handler && belongs_to_network_library(current.sa_handler))
        ::sigaction(static_cast<int>(number), &saved_actions_[number], nullptr);
    }
    ::pthread_sigmask(SIG_SETMASK, &saved_mask_, nullptr);
  }

 private:
  // A handler that changed meanwhile may also be the program's own, installed by another thread. That one must stay.
  static bool belongs_to_network_library(void (*handler)(int)) {
    Dl_info object{};
    if (::dladdr(reinterpret_cast<void*>(handler), &object) == 0 || object.dli_fname == nullptr) return false;
    std::string_view file = object.dli_fname;
    file.remove_prefix(file.rfind('/') + 1);
    return file.starts_with("libucs") || file.starts_with("libfabric") || file.starts_with("libpsm") ||
           file.starts_with("libinfinipath") || file.ends_with("-fi.so");
  }

  static inline std::mutex serializer;

  std::scoped_lock<std::mutex> guard_{serializer};
  standard_stream_guard streams_;
  bool (*keep_handler_)(int);
  sigset_t saved_mask_{};
  std::array<struct sigaction, 32> saved_actions_{};
};

}  // namespace rondo::detail::os
