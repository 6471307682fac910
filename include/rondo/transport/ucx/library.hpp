// UCX's functions, loaded when a job first chooses it.
#pragma once

#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <rondo/core/environment.hpp>
#include <rondo/os/library.hpp>
#include <rondo/os/signals.hpp>

namespace rondo::detail::ucx {

class library {
  static constexpr const char* file_name = "libucp.so.0";

  bool was_loaded_ = os::library::loaded(file_name);
  os::library file_{file_name};

 public:
  [[gnu::cold]] static const library& get() {
    const os::signal_shield shield{is_asked_for};
    static const library loaded;
    return loaded;
  }

  void check(ucs_status_t status, std::string_view action) const {
    if (status != UCS_OK) fail(errc::transport, "UCX cannot ", action, ": ", ucs_status_string(status));
  }

  // Set while a worker ends, when UCX warns of each message that came too late to matter.
  static inline thread_local bool hushed = false;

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
  RONDO_LOADED(ucp_ep_create);
  RONDO_LOADED(ucp_ep_close_nbx);
  RONDO_LOADED(ucp_tag_send_nbx);
  RONDO_LOADED(ucp_tag_recv_nbx);
  RONDO_LOADED(ucp_request_cancel);
  RONDO_LOADED(ucp_request_check_status);
  RONDO_LOADED(ucp_request_free);

 private:
  RONDO_LOADED(ucs_log_push_handler);

  static bool is_asked_for(int signal) {
    const bool is_error = signal == SIGILL || signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE;
    if (read_variable("UCX_ERROR_SIGNALS") && signal != SIGHUP) return true;
    return is_error ? keyword(read_variable("UCX_HANDLE_ERRORS").value_or("none")) != "none"
                    : read_variable("UCX_DEBUG_SIGNO").has_value();
  }

  // UCX logs to stdout, which is the program's. That stays so if the user, or another part of the program, has a say.
  library() {
    if (!was_loaded_ && !read_variable("UCX_LOG_FILE") && !read_variable("UCX_LOG_LEVEL")) ucs_log_push_handler(log);
  }

  static ucs_log_func_rc_t log(const char* /*file*/, unsigned /*line*/, const char* /*function*/, ucs_log_level_t level,
                               const ucs_log_component_config_t* /*component*/, const char* format, va_list values) {
    if (level > UCS_LOG_LEVEL_WARN) return UCS_LOG_FUNC_RC_CONTINUE;
    if (hushed) return UCS_LOG_FUNC_RC_STOP;
    std::array<char, 1024> line{};
    std::vsnprintf(line.data(), line.size(), format, values);
    std::fprintf(stderr, "rondo: UCX says: %s\n", line.data());
    return UCS_LOG_FUNC_RC_STOP;
  }
};

}  // namespace rondo::detail::ucx
