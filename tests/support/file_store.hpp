// A key-value store for ranks that are threads or forked processes. Anyone can read all of it, as with a launcher's.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <rondo/os/procfs.hpp>
#include <string>

#include "support/ranks.hpp"
#include "support/scratch_directory.hpp"

namespace test {

class file_store {
 public:
  [[nodiscard]] rondo::job job(int rank, int size) const {
    return rondo::job::from_store(rank, size, std::bind_front(&file_store::set, this),
                                  std::bind_front(&file_store::get, this));
  }

  void set(const std::string& key, const std::string& value) const {
    const std::string draft = text(folder_.path, "/draft", ::gettid());
    std::ofstream{draft} << value;
    std::filesystem::rename(draft, file_of(key));
  }

  [[nodiscard]] std::optional<std::string> get(const std::string& key) const {
    const std::string value = rondo::detail::os::read_file(file_of(key));
    return value.empty() ? std::nullopt : std::optional{value};
  }

 private:
  [[nodiscard]] std::string file_of(std::string key) const {
    std::ranges::replace(key, '/', '.');
    return text(folder_.path, "/", key);
  }

  scratch_directory folder_;
};

}  // namespace test
