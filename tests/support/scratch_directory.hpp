// A new, empty directory, which is removed with all that is in it.
#pragma once

#include <filesystem>
#include <rondo/os/host.hpp>
#include <string>
#include <system_error>

namespace test {

class scratch_directory {
 public:
  scratch_directory() { std::filesystem::create_directory(path); }
  scratch_directory(const scratch_directory&) = delete;
  scratch_directory& operator=(const scratch_directory&) = delete;
  ~scratch_directory() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  const std::string path =
      std::filesystem::temp_directory_path() / ("rondo-test-" + rondo::detail::hex(rondo::detail::os::random_bytes(8)));
};

}  // namespace test
