// The user's key, ~/.rondo/key. It is the credential of a job that has no other, and a shared home gives it to every
// host.
#pragma once

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <rondo/config/settings.hpp>
#include <rondo/os/host.hpp>
#include <string>
#include <string_view>

namespace rondo::detail::wire {

inline constexpr std::string_view credential_advice =
    "Give all ranks the same RONDO_SECRET, such as one from `openssl rand -hex 32`, or copy ~/.rondo/key to every "
    "host.";

[[gnu::cold]] inline std::string home_directory() {
  if (std::optional<std::string> home = read_variable("HOME")) return *std::move(home);
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  if (::getpwuid_r(::geteuid(), &entry, strings.data(), strings.size(), &found) != 0 || found == nullptr)
    fail(errc::bootstrap, "the job has no credential, and this user has no home for a key file\n", credential_advice);
  return entry.pw_dir;
}

// All ranks of a job may do this at once, on NFS too. Each writes a file of its own and links it into place, so nobody
// reads half a key, and the first one stays. Returns an errno value.
[[gnu::cold]] inline int create_key_file(const std::string& folder, const std::string& path) {
  if (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return errno;
  const std::string draft = text(path, ".", hex(os::random_bytes(8)));
  const auto file =
      os::descriptor::from([&] { return ::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  if (!file) return errno;
  const std::string key = hex(os::random_bytes(32)) + "\n";
  errno = ENOSPC;  // for a short write
  const bool made = ::write(file.get(), key.data(), key.size()) == std::ssize(key) && ::fsync(file.get()) == 0 &&
                    (::link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int problem = made ? 0 : errno;
  ::unlink(draft.c_str());
  return problem;
}

// Makes the file on first use. Like ssh, it refuses one that other users can read or could have written.
[[gnu::cold]] inline std::string read_key_file() {
  const std::string folder = home_directory() + "/.rondo";
  const std::string path = folder + "/key";
  struct stat info{};
  if (::stat(path.c_str(), &info) != 0) {
    int problem = create_key_file(folder, path);
    if (problem == 0 && ::stat(path.c_str(), &info) != 0) problem = errno;
    if (problem != 0)
      fail(errc::bootstrap, "the job has no credential, and the key file ", path,
           " cannot be made: ", os::errno_text(problem), "\n", credential_advice);
  }
  if (info.st_uid != ::geteuid())
    fail(errc::bootstrap, "the key file ", path, " belongs to another user\nRemove it, or set RONDO_SECRET.");
  if ((info.st_mode & 077) != 0)
    fail(errc::bootstrap, "other users can read or change the key file ", path,
         "\nRemove it to get a new one, or run: chmod 600 ", path);
  return read_secret_file({"the key file", path});
}

}  // namespace rondo::detail::wire
