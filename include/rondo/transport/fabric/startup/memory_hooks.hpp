// Keeps registration caches correct when several communication libraries share a process.
//
// A library that caches registered memory must be told of every munmap. UCX, libfabric and Open MPI each arrange that
// by patching the function in libc, and a later patch replaces an earlier one. The earlier cache then goes on using
// pages that the program has freed, and transfers wrong data with no error. So rondo has libfabric ask the kernel
// instead, lets UCX patch only where that displaces no other patch, and checks whether UCX's patch has been displaced.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <rondo/config/environment.hpp>
#include <rondo/os/descriptor.hpp>
#include <rondo/os/shared_library.hpp>
#include <rondo/transport/fabric/startup/library_variables.hpp>
#include <utility>

namespace rondo::detail {

inline constexpr const char* libfabric_file = "libfabric.so.1";
inline constexpr const char* ucx_file = "libucp.so.0";

// Whether libfabric's userfaultfd monitor would work. Before release 2 it makes its request in a form that many kernels
// allow only to root.
inline bool userfaultfd_reports_unmapping() {
  constexpr int user_mode_only = 1;
  const bool is_release_2 = os::library::loaded(libfabric_file) &&
                            os::library{libfabric_file}.find<std::uint32_t()>("fi_version")() >> 16 >= 2;
  const auto open = [](int flags) {
    return os::descriptor::from(
        [&] { return static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | flags)); });
  };
  os::descriptor events = open(0);
  if (!events && is_release_2) events = open(user_mode_only);
  uffdio_api wanted{.api = UFFD_API,
                    .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
                    .ioctls = 0};
  return events && ::ioctl(events.get(), UFFDIO_API, &wanted) == 0;
}

// Selects a memory monitor for libfabric that does not patch libc, unless the user has chosen one. Call it under a
// signal_guard, before either library starts. libfabric reads the setting only from the environment, where it stays
// for a libfabric that another part of the program starts later.
inline void keep_libfabric_from_patching() {
  if (read_variable("FI_MR_CACHE_MONITOR") || read_variable("FI_MR_CACHE_MAX_COUNT") == "0") return;
  if (userfaultfd_reports_unmapping()) {
    add_variable("FI_MR_CACHE_MONITOR=userfaultfd");
  } else if (::access("/dev/kdreg2", R_OK | W_OK) == 0) {
    add_variable("FI_MR_CACHE_MONITOR=kdreg2");
  } else {
    add_variable("FI_MR_CACHE_MONITOR=disabled");
    // The EFA provider does not start if its cache is on and there is no monitor.
    if (!read_variable("FI_EFA_MR_CACHE_ENABLE")) add_variable("FI_EFA_MR_CACHE_ENABLE=0");
  }
}

// Inspects the first instructions of munmap, which a patch overwrites.
class munmap_code {
 public:
  // Whether the instructions in memory differ from those in libc's file.
  [[nodiscard]] bool is_patched() const {
    Dl_info libc{};
    if (::dladdr(start_, &libc) == 0) return false;
    const os::descriptor file = os::descriptor::from([&] { return ::open(libc.dli_fname, O_RDONLY | O_CLOEXEC); });
    instructions original{};
    const off_t offset = start_ - static_cast<const char*>(libc.dli_fbase);
    return ::pread(file.get(), original.data(), original.size(), offset) != std::ssize(original) || original != now();
  }

  // Whether the instructions have changed since the last call. The first call returns true.
  bool has_changed() {
    const instructions before = std::exchange(seen_, now());
    return before != seen_;
  }

 private:
  using instructions = std::array<char, 16>;

  [[nodiscard]] instructions now() const {
    instructions copy;
    std::memcpy(copy.data(), start_, copy.size());
    return copy;
  }

  const char* start_ = os::library{"libc.so.6"}.find<const char>("munmap");  // libc's own, not a sanitizer's
  instructions seen_{};
};

// Loads UCX, with its memory events off if its patch would displace another. It then has no cache, and registers a
// buffer for each message. A libfabric that is merely loaded counts too, since it patches only on first use of its
// cache.
inline os::library load_ucx() {
  keep_libfabric_from_patching();
  const bool displaces = os::library::loaded(libfabric_file) || munmap_code{}.is_patched();
  if (!displaces || read_variable("UCX_MEM_EVENTS")) return os::library{ucx_file};
  const temporary_variable no_events{"UCX_MEM_EVENTS=n"};
  return os::library{ucx_file};
}

}  // namespace rondo::detail
