// A shared library that is loaded only when it is needed, and then stays: it may have started threads or handlers.
#pragma once

#include <dlfcn.h>

#include <rondo/core/error.hpp>

namespace rondo::detail::os {

class library {
 public:
  explicit library(const char* file) : file_{file}, handle_{::dlopen(file, RTLD_NOW | RTLD_LOCAL)} {}

  explicit operator bool() const { return handle_ != nullptr; }

  template <class Function>
  Function* find(const char* name) const {
    void* const found = handle_ != nullptr ? ::dlsym(handle_, name) : nullptr;
    if (found == nullptr)
      fail(errc::bootstrap, "cannot load ", name, " from ", file_, "; is that library installed, and recent?");
    return reinterpret_cast<Function*>(found);
  }

 private:
  const char* file_;
  void* handle_;
};

}  // namespace rondo::detail::os
