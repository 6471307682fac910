// Sets environment variables for UCX and libfabric, which take some of their settings in no other way.
//
// setenv and unsetenv may free an array that another thread's getenv is reading. These leak it instead. Call them under
// a signal_guard, which admits one thread at a time.
#pragma once

#include <unistd.h>

#include <list>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

inline void replace_environment(std::vector<char*> entries) {
  static auto& copies = *new std::list<std::vector<char*>>;
  entries.push_back(nullptr);
  environ = copies.emplace_back(std::move(entries)).data();
}

inline std::vector<char*> environment_without(const char* entry) {
  std::vector<char*> entries;
  for (char* const* old = environ; old != nullptr && *old != nullptr; ++old)
    if (*old != entry) entries.push_back(*old);
  return entries;
}

// `entry` is "NAME=value". It goes first, so that it hides an empty variable of the same name. Returns the stored copy.
inline const char* add_variable(std::string entry) {
  static auto& copies = *new std::list<std::string>;
  std::vector<char*> entries = environment_without(nullptr);
  entries.insert(entries.begin(), copies.emplace_back(std::move(entry)).data());
  replace_environment(std::move(entries));
  return copies.back().c_str();
}

// Keeps a variable set while it lives.
class temporary_variable {
 public:
  explicit temporary_variable(std::string entry) : entry_{add_variable(std::move(entry))} {}
  temporary_variable(const temporary_variable&) = delete;
  temporary_variable& operator=(const temporary_variable&) = delete;
  ~temporary_variable() { replace_environment(environment_without(entry_)); }

 private:
  const char* entry_;
};

}  // namespace rondo::detail
