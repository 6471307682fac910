// A shared library that is loaded at run time. It is never unloaded, since it may have started threads or installed
// handlers.
#pragma once

#include <dlfcn.h>

#include <rondo/core/error.hpp>
#include <string>

// Declares a member that points to the library's function `name`, in a class that has an `os::library file_`.
#define RONDO_LOADED(name) decltype(::name)* const name = file_.find<decltype(::name)>(#name)

namespace rondo::detail::os {

class library {
 public:
  // Does not throw if the library is missing: the object is then false, and `find` throws.
  explicit library(const char* file) : handle_{::dlopen(file, RTLD_NOW | RTLD_LOCAL)} {
    problem_ = handle_ != nullptr ? text(file, " is too old") : text("cannot load ", ::dlerror());
  }

  static bool loaded(const char* file) { return ::dlopen(file, RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

  explicit operator bool() const { return handle_ != nullptr; }

  [[nodiscard]] const std::string& problem() const { return problem_; }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(find_symbol(name));
  }

 private:
  void* find_symbol(const char* name) const {
    if (handle_ == nullptr) fail(errc::bootstrap, problem_, "; is it installed, and on LD_LIBRARY_PATH?");
    void* const found = ::dlsym(handle_, name);
    if (found == nullptr) fail(errc::bootstrap, problem_, ": it has no ", name);
    return found;
  }

  void* handle_;
  std::string problem_;
};

}  // namespace rondo::detail::os
