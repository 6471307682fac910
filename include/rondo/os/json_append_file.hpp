// A file that holds one JSON array, to which several processes append. It is valid JSON after every append.
//
//   [{...}     Each item has its own line. A writer locks the file, and overwrites whatever follows the last line
//   ,{...}     break: the closing bracket, or half an item from a writer that was killed.
//   ]
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <rondo/os/thread.hpp>
#include <string>
#include <string_view>

namespace rondo::detail::os {

// Like mkdir -p. Returns 0 if the directory now exists and is writable, and otherwise an errno value.
inline int make_directories(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string part = path.substr(0, end);
    if (::mkdir(part.c_str(), 0777) != 0 && errno != EEXIST) return errno;
  }
  return ::access((path + "/.").c_str(), W_OK | X_OK) == 0 ? 0 : errno;
}

class json_append_file {
 public:
  static constexpr std::size_t max_line_bytes = 32 << 10;

  explicit json_append_file(const std::string& path)
      : file_{descriptor::checked(text("open ", path), [&] {
          return ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        })} {}

  // Returns false if the file system has no locks, or if another writer holds the lock for 2 s, as a frozen process
  // would.
  [[nodiscard]] bool lock() const {
    for (const instant limit = clock::now() + 2s; !set_lock(F_WRLCK); sleep_for(1ms))
      if ((errno != EAGAIN && errno != EACCES) || clock::now() > limit) return false;
    return true;
  }

  // Appends `lines`, each of which starts with a comma, and releases the lock. If it throws, the array is unchanged.
  [[gnu::cold]] void append(std::string lines) const {
    const off_t size = std::max<off_t>(::lseek(file_.get(), 0, SEEK_END), 0);
    std::string tail(std::min(static_cast<std::size_t>(size), max_line_bytes), '\0');
    off_t at = size - std::ssize(tail);
    if (::pread(file_.get(), tail.data(), tail.size(), at) == std::ssize(tail)) {
      at += static_cast<off_t>(tail.rfind('\n') + 1);
    } else {
      at = size;
    }
    if (at == 0) lines[0] = '[';
    const bool written = write_tail(lines + "]", at);
    const int problem = errno;
    if (!written) std::ignore = write_tail(at == 0 ? "[]" : "]", at);
    std::ignore = set_lock(F_UNLCK);
    if (!written) fail_to("write", problem);
  }

 private:
  [[nodiscard]] bool set_lock(short type) const {
    struct flock whole_file{};
    whole_file.l_type = type;
    return ::fcntl(file_.get(), F_OFD_SETLK, &whole_file) == 0;
  }

  // Writes `bytes` at offset `at`, and truncates the file after them.
  [[nodiscard]] bool write_tail(std::string_view bytes, off_t at) const {
    while (!bytes.empty()) {
      const ssize_t written = ::pwrite(file_.get(), bytes.data(), bytes.size(), at);
      if (written < 0) return false;
      bytes.remove_prefix(static_cast<std::size_t>(written));
      at += written;
    }
    return ::ftruncate(file_.get(), at) == 0;
  }

  descriptor file_;
};

}  // namespace rondo::detail::os
