// Writing results to a file, and progress to stderr.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

namespace bench {

[[noreturn]] inline void cannot_write(const std::string& path, int error_number) {
  throw std::system_error{error_number, std::generic_category(), "cannot write " + path};
}

// Fails before the measuring starts if the file could not be written after it. The file is not touched.
inline void require_writable(const std::filesystem::path& path) {
  if (path.empty()) return;
  if (std::filesystem::is_directory(path)) cannot_write(path, EISDIR);
  const std::filesystem::path probe =
      std::filesystem::exists(path) ? path : std::filesystem::absolute(path).parent_path() / ".";
  if (::access(probe.c_str(), W_OK) != 0) cannot_write(path, errno);
}

inline void write_file(const std::string& path, const std::string& content) {
  std::ofstream file{path};
  if (!(file << content).flush()) cannot_write(path, errno);
}

// Writes the results so far to PATH.part, in case the run is killed. It skips a device or a pipe, and ignores errors.
inline void write_partial(const std::string& path, const std::string& content) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) return;
  if ((std::ofstream{path + ".next"} << content).flush())
    std::filesystem::rename(path + ".next", path + ".part", ignored);
  std::filesystem::remove(path + ".next", ignored);
}

inline void write_final(const std::string& path, const std::string& content) {
  write_file(path, content);
  std::error_code ignored;
  std::filesystem::remove(path + ".part", ignored);
}

// Prints a line between steps, at most every ten seconds, so a short run prints nothing.
class progress {
 public:
  explicit progress(std::size_t steps) : steps_{steps} {}

  void advance() {
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(clock::now() - start_).count();
    if (++done_ == steps_ || seconds < reported_at_ + 10) return;
    reported_at_ = seconds;
    std::fprintf(stderr, "# %zu of %zu done after %ld s\n", done_, steps_, reported_at_);
  }

 private:
  using clock = std::chrono::steady_clock;

  std::size_t steps_, done_ = 0;
  clock::time_point start_ = clock::now();
  long reported_at_ = 0;
};

}  // namespace bench
