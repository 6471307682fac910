// Keeps a shared object that makes rondo's calls loaded until the process ends.
#pragma once

#include <dlfcn.h>

namespace rondo::detail::os {

// Makes dlclose leave the shared object that holds `address` in place. It does nothing for the program itself.
inline bool keep_loaded(const void* address) noexcept {
  Dl_info object{};
  if (::dladdr(address, &object) == 0) return false;
  if (::dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) != nullptr) return true;
  ::dlerror();  // clears the error, or the program would take it for one of its own
  return false;
}

// rondo's threads, its exit handlers and the source locations of recent calls point into whichever shared object made
// a call, so unloading that object would crash them. The variable is hidden so that each object has its own.
[[gnu::visibility("hidden")]] inline const bool stays_loaded = keep_loaded(&stays_loaded);

}  // namespace rondo::detail::os
