// A job's effective settings. Each comes from the field of `rondo::options` if that is set, else from its RONDO_*
// variable, else from its default. The constructor throws for an invalid value.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <rondo/config/algorithm.hpp>
#include <rondo/config/environment.hpp>
#include <rondo/config/tuning.hpp>
#include <rondo/core/duration.hpp>
#include <rondo/core/error.hpp>
#include <rondo/core/options.hpp>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace rondo::detail {

struct port_range {
  int first, last;
};

inline std::vector<port_range> parse_ports(const setting& s) {
  std::vector<port_range> ports;
  if (s.value.empty()) return ports;
  for (const std::string_view part : split(s.value, ',')) {
    const std::vector<std::string_view> ends = split(part, '-');
    const int first = parse_int(ends.front(), 1, 65535).value_or(0);
    const int last = parse_int(ends.back(), 1, 65535).value_or(0);
    if (ends.size() > 2 || first == 0 || last < first) s.refuse("expected ports from 1 to 65535, as in 7000-7009,7100");
    ports.push_back({.first = first, .last = last});
  }
  return ports;
}

enum class security_level : std::uint8_t { encrypted, authenticated, open };
inline constexpr std::array<std::string_view, 3> security_names{"encrypted", "authenticated", "open"};

inline std::string_view name_of(security_level level) { return security_names.at(static_cast<std::size_t>(level)); }

// Returns the file's text without surrounding space, as the variable RONDO_SECRET would give it.
[[gnu::cold]] inline std::string read_secret_file(const setting& path) {
  constexpr std::size_t max_bytes = 64 << 10;
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(path.value.c_str(), "re"), std::fclose};
  std::string content(max_bytes + 1, '\0');
  if (file) content.resize(std::fread(content.data(), 1, content.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0)
    path.refuse(text("cannot read it: ", std::generic_category().message(errno)));
  if (content.size() > max_bytes) path.refuse("a secret has at most 64 KiB");
  if (content.starts_with(byte_order_mark)) content.erase(0, byte_order_mark.size());
  if (trimmed(content).empty()) path.refuse("the file is empty");
  return std::string{trimmed(content)};
}

inline setting with_home_expanded(setting path) {
  if (!path.value.starts_with('~')) return path;
  const std::optional<std::string> home = read_variable("HOME");
  if (!home || (path.value != "~" && !path.value.starts_with("~/"))) path.refuse("write the path out in full");
  path.value.replace(0, 1, *home);
  return path;
}

class settings {
 public:
  [[gnu::cold]] explicit settings(options from_user) : user_options{std::move(from_user)} {
    constexpr std::array<std::string_view, 8> transports{"automatic", "shm",     "tcp",     "ucx",
                                                         "ofi",       "shm+tcp", "shm+ucx", "shm+ofi"};
    constexpr std::array<std::string_view, 3> levels{"off", "warning", "info"};
    if (const setting s = find(user_options.transport, "RONDO_TRANSPORT"); !s.value.empty())
      transport = transports.at(s.choose(s.value, transports));
    if (const setting s = find(user_options.log, "RONDO_LOG"); !s.value.empty())
      level = static_cast<log_level>(s.choose(s.value, levels));
    read_algorithms(find(user_options.algorithm, "RONDO_ALGORITHM"));
    ports = parse_ports(find_or_default(user_options.ports, "RONDO_PORTS", "any all 0"));
    interface = find_or_default(user_options.interface, "RONDO_INTERFACE", "any all");
    advertise = find_or_default(user_options.advertise, "RONDO_ADVERTISE", "none off");
    trace = find_path(user_options.trace, "RONDO_TRACE");
    if (matches_keyword(trace.value, "on")) trace.value = ".";
    ticket_file = find_path(user_options.ticket_file, "RONDO_TICKET_FILE");
    restart_file = read_variable("RONDO_RESTART_FILE").value_or("");
    tuning = tuning_table::load(find_path(user_options.tuning, "RONDO_TUNING"));
    secret = find_text(user_options.secret, "RONDO_SECRET").value;
    if (const setting file = find_path(std::nullopt, "RONDO_SECRET_FILE"); secret.empty() && !file.value.empty())
      secret = read_secret_file(file);
    if (const setting s = find_or_default(user_options.security, "RONDO_SECURITY"); !s.value.empty())
      security = static_cast<security_level>(s.choose(s.value, security_names));
    job_name = find(user_options.job_name, "RONDO_JOB_NAME").value;
    timeout = read_duration(user_options.timeout, "RONDO_TIMEOUT", 30min);
    liveness = read_duration(user_options.liveness, "RONDO_LIVENESS", 60s);
    stream_hold = read_duration(user_options.stream_hold, "RONDO_STREAM_HOLD", 10s);
    if (user_options.device.value_or(0) < 0) fail(errc::invalid_argument, "options.device cannot be negative");
    if (user_options.use_environment) warn_of_unknown_variables();
  }

  void log(log_level at, std::string_view message) const {
    if (at > level) return;
    if (user_options.on_log) {
      user_options.on_log(at, message);
    } else {
      std::ignore =
          std::fputs(text("rondo: ", at == log_level::warning ? "warning: " : "", message, "\n").c_str(), stderr);
    }
  }

  // The forced algorithms and the tuning table, which must be the same on all ranks.
  [[nodiscard]] std::string algorithms() const { return forced.to_string() + tuning.to_string(); }

  options user_options;
  std::string_view transport = "automatic";
  forced_algorithms forced;
  tuning_table tuning;
  setting interface, advertise, trace, ticket_file;
  std::vector<port_range> ports;
  std::string restart_file;  // from rondo-run --restart, so it counts whatever `use_environment` says
  std::string secret, job_name;
  interval timeout{}, liveness{}, stream_hold{};
  log_level level = log_level::warning;
  security_level security = security_level::encrypted;

 private:
  // For example "options.job_name" for RONDO_JOB_NAME.
  static std::string field_name(std::string_view variable) {
    return text("options.", keyword(variable.substr(variable.find('_') + 1)));
  }

  // Keeps any quotes, which may be part of a secret. `find` removes them.
  [[nodiscard]] setting find_text(const std::optional<std::string>& field, const char* variable) const {
    if (field) return {.origin = field_name(variable), .value = text(trimmed(*field))};
    return {.origin = variable, .value = user_options.use_environment ? read_variable(variable).value_or("") : ""};
  }

  [[nodiscard]] setting find(const std::optional<std::string>& field, const char* variable) const {
    setting found = find_text(field, variable);
    found.value = text(unquoted(found.value));
    return found;
  }

  // Like `find`, but the value is also empty for `auto` and for the `default_words`.
  [[nodiscard]] setting find_or_default(const std::optional<std::string>& field, const char* variable,
                                        std::string_view default_words = "automatic") const {
    setting found = find(field, variable);
    if (matches_keyword(found.value, "automatic") || is_one_of(keyword(found.value), default_words))
      found.value.clear();
    return found;
  }

  // For a path, where `off` and its synonyms mean none: a folder of that name is written ./off. A leading ~ is expanded
  // here, since a shell does not expand it inside quotes, and a manifest never does.
  [[nodiscard]] setting find_path(const std::optional<std::string>& field, const char* variable) const {
    setting found = find_or_default(field, variable);
    if (matches_keyword(found.value, "none")) found.value.clear();
    return with_home_expanded(std::move(found));
  }

  [[nodiscard, gnu::cold]] interval read_duration(std::optional<duration> field, const char* variable,
                                                  interval fallback) const {
    if (field) {
      if (!is_positive(*field))
        fail(errc::invalid_argument, field_name(variable), " must be positive; for no limit use rondo::forever");
      return to_interval(*field);
    }
    const setting s = find_or_default(std::nullopt, variable);
    if (s.value.empty()) return fallback;
    const duration length = parse_duration(s.value).value_or(duration::zero());
    if (length <= duration::zero()) s.refuse("expected a positive duration such as 30, 1.5s, 500ms or 5m, or never");
    return to_interval(length);
  }

  void read_algorithms(const setting& s) {
    if (s.value.empty()) return;
    for (const std::string_view name : split(s.value, ',')) {
      const auto named = static_cast<algorithm>(s.choose(name, algorithm_names));
      if (named == algorithm::automatic) continue;
      algorithm& slot = is_broadcast_algorithm(named) ? forced.broadcast : forced.allreduce;
      if (slot != algorithm::automatic && slot != named) s.refuse("it names two algorithms for one collective");
      slot = named;
    }
  }

  void warn_of_unknown_variables() const {
    static std::atomic_flag warned;
    const std::vector<std::string_view> names = unknown_variables();
    if (names.empty() || warned.test_and_set()) return;
    for (const std::string_view name : names)
      log(log_level::warning, text("ignoring the unknown variable ", in_quotes(name), "; is it misspelt?"));
  }
};

}  // namespace rondo::detail
