// UCX's functions, loaded when a job first selects it, and the guards on its logging, signals and registration cache.
#pragma once

#include <sys/mman.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <rondo/config/environment.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/os/shared_library.hpp>
#include <rondo/os/signal_guard.hpp>
#include <rondo/transport/fabric/startup/memory_hooks.hpp>
#include <set>
#include <string>
#include <utility>

namespace rondo::detail::ucx {

class library {
  bool was_loaded_ = os::library::loaded(ucx_file);
  os::library file_ = load_ucx();

 public:
  static const library& get() {
    const os::signal_guard guard{user_wants_handler};
    static const library loaded;
    return loaded;
  }

  void check(ucs_status_t status, std::string_view action) const {
    if (status != UCS_OK) fail(errc::transport, "UCX cannot ", action, ": ", ucs_status_string(status));
  }

  [[nodiscard]] bool may_cache_registrations() const { return ucm_global_opts->enable_events != 0; }

  // Tests whether UCX's patch of munmap is in effect, by unmapping a page.
  [[nodiscard]] bool receives_unmap_events() const {
    std::atomic<bool> heard = false;
    const ucm_event_callback_t note = [](ucm_event_type_t, ucm_event_t*, void* flag) {
      *static_cast<std::atomic<bool>*>(flag) = true;
    };
    const int events = UCM_EVENT_VM_UNMAPPED | UCM_EVENT_FLAG_NO_INSTALL;
    os::mapping page = os::map_private(1);
    if (ucm_set_event_handler(events, 0, note, &heard) != UCS_OK) return false;
    page.reset();
    ucm_unset_event_handler(events, note, &heard);
    return heard;
  }

  // Set where UCX's warnings say nothing new, as about every unmatched message of a worker that is destroyed.
  static inline thread_local bool mute_warnings = false;

  RONDO_LOADED(ucs_status_string);
  RONDO_LOADED(ucp_get_version_string);
  RONDO_LOADED(ucp_config_read);
  RONDO_LOADED(ucp_config_modify);
  RONDO_LOADED(ucp_config_release);
  RONDO_LOADED(ucp_init_version);
  RONDO_LOADED(ucp_cleanup);
  RONDO_LOADED(ucp_context_query);
  RONDO_LOADED(ucp_context_print_info);
  RONDO_LOADED(ucp_worker_create);
  RONDO_LOADED(ucp_worker_destroy);
  RONDO_LOADED(ucp_worker_get_address);
  RONDO_LOADED(ucp_worker_release_address);
  RONDO_LOADED(ucp_worker_progress);
  RONDO_LOADED(ucp_worker_get_efd);
  RONDO_LOADED(ucp_worker_arm);
  RONDO_LOADED(ucp_worker_set_am_recv_handler);
  RONDO_LOADED(ucp_mem_map);
  RONDO_LOADED(ucp_mem_unmap);
  RONDO_LOADED(ucp_dt_create_generic);
  RONDO_LOADED(ucp_dt_destroy);
  RONDO_LOADED(ucp_am_send_nbx);
  RONDO_LOADED(ucp_ep_create);
  RONDO_LOADED(ucp_ep_print_info);
  RONDO_LOADED(ucp_ep_evaluate_perf);
  RONDO_LOADED(ucp_ep_close_nbx);
  RONDO_LOADED(ucp_tag_send_nbx);
  RONDO_LOADED(ucp_tag_recv_nbx);
  RONDO_LOADED(ucp_request_cancel);
  RONDO_LOADED(ucp_request_check_status);
  RONDO_LOADED(ucp_request_free);
  RONDO_LOADED(ucm_vm_munmap);

 private:
  RONDO_LOADED(ucs_log_push_handler);
  RONDO_LOADED(ucm_set_event_handler);
  RONDO_LOADED(ucm_unset_event_handler);
  RONDO_LOADED(ucm_global_opts);

  // UCX installs signal handlers as it is loaded. Only those that a UCX_* variable asks for are kept.
  static bool user_wants_handler(int signal) {
    const bool is_error = signal == SIGILL || signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE;
    if (read_variable("UCX_ERROR_SIGNALS") && signal != SIGHUP) return true;
    return is_error ? keyword(read_variable("UCX_HANDLE_ERRORS").value_or("none")) != "none"
                    : read_variable("UCX_DEBUG_SIGNO").has_value();
  }

  // UCX logs to stdout, which belongs to the program, so its warnings are sent to stderr. Logging is left alone if the
  // user has configured it, or if another part of the program has loaded UCX first.
  library() {
    if (!was_loaded_ && !read_variable("UCX_LOG_FILE") && !read_variable("UCX_LOG_LEVEL")) ucs_log_push_handler(log);
  }

  // UCX repeats an error at every retry, with other addresses in it. So each of its log statements prints only once.
  static bool is_first_from(const char* file, unsigned line_number) {
    static std::mutex lock;
    static auto& seen = *new std::set<std::pair<const char*, unsigned>>;  // UCX may log during exit
    const std::scoped_lock guard{lock};
    return seen.emplace(file, line_number).second;
  }

  static ucs_log_func_rc_t log(const char* file, unsigned line_number, const char* /*function*/, ucs_log_level_t level,
                               const ucs_log_component_config_t* /*component*/, const char* format, va_list values) {
    if (level > UCS_LOG_LEVEL_WARN) return UCS_LOG_FUNC_RC_CONTINUE;
    if (mute_warnings || !is_first_from(file, line_number)) return UCS_LOG_FUNC_RC_STOP;
    std::array<char, 1024> line{};
    std::vsnprintf(line.data(), line.size(), format, values);
    std::fprintf(stderr, "rondo: UCX says: %s\n", line.data());
    return UCS_LOG_FUNC_RC_STOP;
  }
};

// Returns what `print` writes to the stream that it is given. UCP has no query for its transports, only printouts.
std::string capture_printout(auto print) {
  std::string printed(64 << 10, '\0');
  const std::unique_ptr<FILE, int (*)(FILE*)> page{::fmemopen(printed.data(), printed.size(), "w"), std::fclose};
  if (!page) os::fail_to("read what UCX uses", errno);
  print(page.get());
  std::fflush(page.get());
  return printed.substr(0, printed.find('\0'));
}

// Whether a resource such as "rc_mlx5/mlx5_0:1" is on an RDMA adapter.
inline bool is_hardware(std::string_view resource) {
  return std::ranges::any_of(std::array{"rc_", "dc_", "ud_", "srd/", "ugni_"},
                             [&](const char* prefix) { return resource.starts_with(prefix); });
}

// Keeps UCX from trusting its registration cache once another library, such as a later MPI_Init, has displaced its
// patch of munmap.
class cache_guard {
 public:
  explicit cache_guard(const library& ucp) : ucp_{ucp} {}

  // Call this before passing a buffer to UCX. If the patch has been displaced, it reports the buffer as unmapped, which
  // drops any stale registration.
  void before_use(const void* data, std::size_t bytes) {
    if (munmap_.has_changed())
      displaced_ = displaced_ || (ucp_.may_cache_registrations() && !ucp_.receives_unmap_events());
    if (displaced_) ucp_.ucm_vm_munmap(const_cast<void*>(data), bytes);
  }

 private:
  const library& ucp_;
  munmap_code munmap_;
  bool displaced_ = false;
};

}  // namespace rondo::detail::ucx
