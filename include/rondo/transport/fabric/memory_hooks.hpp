// Keeping two registration caches in one process right.
//
// A library that caches registered memory must hear of every munmap. UCX, libfabric and Open MPI each do so by patching
// that function in libc, and a later patch replaces an earlier one. The earlier cache then goes on using pages that the
// program has given back, and moves wrong data with no error. So rondo has libfabric ask the kernel instead, lets UCX
// patch only where that can displace nobody, and watches for UCX's patch being displaced.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <list>
#include <rondo/config/environment.hpp>
#include <rondo/os/descriptor.hpp>
#include <rondo/os/shared_library.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

inline constexpr const char* libfabric_file = "libfabric.so.1";
inline constexpr const char* ucx_file = "libucp.so.0";

// It asks as the oldest libfabric does, which many kernels allow only to root.
[[gnu::cold]] inline bool userfaultfd_reports_unmapping() {
  const os::descriptor events =
      os::descriptor::from([] { return static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK)); });
  uffdio_api wanted{.api = UFFD_API,
                    .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
                    .ioctls = 0};
  return events && ::ioctl(events.get(), UFFDIO_API, &wanted) == 0;
}

// It frees nothing that another thread's getenv may be reading, as setenv and unsetenv might.
[[gnu::cold]] inline void replace_environment(std::vector<char*> entries) {
  static auto& copies = *new std::list<std::vector<char*>>;
  entries.push_back(nullptr);
  environ = copies.emplace_back(std::move(entries)).data();
}

[[gnu::cold]] inline std::vector<char*> environment_without(const char* entry) {
  std::vector<char*> entries;
  for (char* const* old = environ; old != nullptr && *old != nullptr; ++old)
    if (*old != entry) entries.push_back(*old);
  return entries;
}

// `entry` is a literal. It goes first, in front of a blank variable of that name.
[[gnu::cold]] inline void add_variable(const char* entry) {
  std::vector<char*> entries = environment_without(entry);
  entries.insert(entries.begin(), const_cast<char*>(entry));
  replace_environment(std::move(entries));
}

// Before either library is loaded, under a signal_guard. libfabric takes this only from the environment, and the
// setting stays for a libfabric that another part of the program starts later.
[[gnu::cold]] inline void keep_libfabric_from_patching() {
  if (read_variable("FI_MR_CACHE_MONITOR") || read_variable("FI_MR_CACHE_MAX_COUNT") == "0") return;
  if (userfaultfd_reports_unmapping()) return add_variable("FI_MR_CACHE_MONITOR=userfaultfd");
  if (::access("/dev/kdreg2", R_OK | W_OK) == 0) return add_variable("FI_MR_CACHE_MONITOR=kdreg2");
  add_variable("FI_MR_CACHE_MONITOR=disabled");
  if (!read_variable("FI_EFA_MR_CACHE_ENABLE")) add_variable("FI_EFA_MR_CACHE_ENABLE=0");  // or EFA would not start
}

// A patch overwrites the first instructions.
class munmap_code {
 public:
  // Whether they differ from those in libc's file.
  [[nodiscard, gnu::cold]] bool is_patched() const {
    Dl_info libc{};
    if (::dladdr(start_, &libc) == 0) return false;
    const os::descriptor file = os::descriptor::from([&] { return ::open(libc.dli_fname, O_RDONLY | O_CLOEXEC); });
    instructions original{};
    const off_t offset = start_ - static_cast<const char*>(libc.dli_fbase);
    return ::pread(file.get(), original.data(), original.size(), offset) != std::ssize(original) || original != now();
  }

  // Since it was last asked. The first answer is yes.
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

  const char* start_ = os::library{"libc.so.6"}.find<const char>("munmap");  // and not a sanitizer's
  instructions seen_{};
};

// UCX patches as it is loaded, unless its memory events are off. It then registers a buffer for each message. A
// libfabric that the program has started patches only when it first needs its cache, so being loaded counts too.
[[gnu::cold]] inline os::library load_ucx() {
  keep_libfabric_from_patching();
  const bool displaces = os::library::loaded(libfabric_file) || munmap_code{}.is_patched();
  if (!displaces || read_variable("UCX_MEM_EVENTS")) return os::library{ucx_file};
  const char* const no_events = "UCX_MEM_EVENTS=n";
  add_variable(no_events);
  os::library loaded{ucx_file};
  replace_environment(environment_without(no_events));
  return loaded;
}

}  // namespace rondo::detail
