// A ticket lets a newcomer into a running job. It is one line of text that holds a key, and the addresses of some
// members' admission servers. Members can keep the newest one in a file, from which newcomers then read it.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <rondo/config/settings.hpp>
#include <rondo/core/version.hpp>
#include <rondo/os/host.hpp>
#include <rondo/os/procfs.hpp>
#include <rondo/wire/contact_info.hpp>
#include <rondo/wire/security/hmac.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct ticket {
  static constexpr std::string_view prefix = "rondo-ticket-";

  std::string key;
  std::vector<wire::contact_info> members;

  // The wire version comes first in every release, so that any two releases can report a mismatch.
  [[nodiscard]] std::string to_string() const {
    std::string body = wire::pack(wire_version, key, members.size());
    for (const wire::contact_info& each : members) body += each.pack();
    return text(prefix, hex(checksum(body) + body));
  }

  // No error quotes the ticket, because it is a secret. `origin` says where it has come from.
  [[gnu::cold]] static ticket parse(std::string_view input, std::string_view origin) {
    const std::string bytes = input.starts_with(prefix) ? from_hex(input.substr(prefix.size())) : "";
    const std::string body = bytes.substr(std::min<std::size_t>(4, bytes.size()));
    if (!bytes.starts_with(checksum(body)))
      fail(errc::invalid_argument, origin, " does not hold a ticket that open() gave; was it cut short?");
    wire::reader in{body};
    if (const std::uint64_t theirs = in.number(); theirs != wire_version)
      fail(errc::mismatch, "the ticket's job speaks wire version ", theirs, ", and this process speaks ", wire_version,
           "\nBuild all ranks with the same rondo.");
    ticket parsed{.key = in.bytes(), .members = std::vector<wire::contact_info>(in.count())};
    for (wire::contact_info& each : parsed.members) each = wire::contact_info::read(in);
    return parsed;
  }

  // By which a newcomer asks for a member's server. The name of its Unix socket is random, and no secret.
  static std::string server_id(const wire::contact_info& member) {
    const auto& name = member.unix_name().bytes;
    return {reinterpret_cast<const char*>(name.data()), name.size()};
  }

 private:
  static std::string checksum(std::string_view body) { return wire::sha256(body).substr(0, 4); }
};

namespace ticket_file {

// A rename would replace a symbolic link itself, and the file that it leads to would keep an old ticket.
inline std::string target_of(std::string path) {
  constexpr int max_links = 40;
  for (int links = 0; links < max_links; ++links) {
    std::array<char, PATH_MAX> target{};
    if (::readlink(path.c_str(), target.data(), target.size() - 1) <= 0) break;
    path = text(target[0] == '/' ? "" : path.substr(0, path.rfind('/') + 1), target.data());
  }
  return path;
}

inline void check(const setting& path) {
  if (path.value.empty()) return;
  const std::string file = target_of(path.value);
  const std::string folder = file.substr(0, file.rfind('/') + 1) + ".";
  if (::access(folder.c_str(), W_OK | X_OK) != 0) path.refuse(text("cannot write there: ", os::errno_text(errno)));
  struct stat info{};
  if (::stat(file.c_str(), &info) != 0) return;
  if (!S_ISREG(info.st_mode)) path.refuse("expected the name of a plain file");
  const std::string content = os::read_file(file);
  const std::string_view old = trimmed(content);
  const bool is_ticket = old.starts_with(ticket::prefix) && old.find_first_of(" \n") == std::string_view::npos;
  if (::access(file.c_str(), R_OK) != 0 || (!old.empty() && !is_ticket))
    path.refuse("the file holds something other than a ticket, which would be lost");
}

// Many ranks may do this at once. Each renames a file of its own into place, so nobody reads half a ticket.
[[gnu::cold]] inline void replace(const settings& config, const std::string& name, const std::string& content) {
  if (name.empty() || os::read_file(name) == content) return;
  const std::string path = target_of(name);
  const std::string draft = text(path, ".", hex(os::random_bytes(8)));
  const auto file =
      os::descriptor::from([&] { return ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  if (file) errno = ENOSPC;  // for a short write
  if (file && ::write(file.get(), content.data(), content.size()) == std::ssize(content) &&
      std::rename(draft.c_str(), path.c_str()) == 0)
    return;
  const int problem = errno;
  ::unlink(draft.c_str());
  config.log(log_level::warning, text("cannot write the ticket to ", path, ": ", os::errno_text(problem)));
}

inline void write(const settings& config, const std::string& line) {
  for (const std::string& name : {config.ticket_file.value, config.restart_file}) replace(config, name, line + "\n");
}

// An empty restart file tells rondo-run that a lost rank can no longer come back under its own number.
inline void note_start(const settings& config) {
  if (config.restart_file.empty()) return;
  std::ignore = os::descriptor::from([&] { return ::open(config.restart_file.c_str(), O_CREAT | O_CLOEXEC, 0600); });
}

}  // namespace ticket_file

// What a newcomer was given: a ticket, or the path of a file that holds the newest.
class ticket_source {
 public:
  // Throws unless that leads to a ticket now. Text that is too long for a file's name is taken for a ticket.
  [[gnu::cold]] explicit ticket_source(const setting& given) {
    constexpr std::size_t longest_name = 64;
    const std::string value{unquoted(trimmed(given.value))};
    if (value.empty()) given.refuse("expected a ticket, or the name of a file that holds one");
    const bool is_path =
        value.size() <= longest_name || value.find('/') != std::string::npos || ::access(value.c_str(), F_OK) == 0;
    if (is_path) path_ = with_home_expanded({given.origin, value}).value;
    first_ = is_path ? read_secret_file({given.origin, path_}) : value;
    ticket::parse(first_, is_path ? text("the file ", in_quotes(path_)) : given.origin);
  }

  // The file may have gone since, or be another program's by now.
  [[nodiscard]] ticket newest() const {
    try {
      if (!path_.empty()) return ticket::parse(read_secret_file({"ticket", path_}), path_);
    } catch (const error&) {  // NOLINT(bugprone-empty-catch): the first one may still be good
    }
    return ticket::parse(first_, "");
  }

 private:
  std::string path_, first_;
};

}  // namespace rondo::detail
