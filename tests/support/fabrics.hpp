// For tests of UCX and libfabric. Each runs in a child with a network of its own, so the libraries load afresh.
#pragma once

#include <dlfcn.h>

#include <fstream>
#include <iterator>
#include <string>

#include "support/hosts.hpp"
#include "support/strict_fabric.hpp"

namespace test {

// From now on this is the process's libfabric.
inline strict_controls& load_strict_libfabric() {
  ::setenv("FI_PROVIDER", "net", 1);
  void* const library = ::dlopen(STRICT_LIBFABRIC, RTLD_NOW);
  expect(library != nullptr, "the strict libfabric");
  return *static_cast<strict_controls*>(::dlsym(library, "strict"));
}

inline bool has_loaded(std::string_view library) {
  std::ifstream maps{"/proc/self/maps"};
  return std::string{std::istreambuf_iterator<char>{maps}, {}}.find(library) != std::string::npos;
}

inline void expect_words(std::string_view all, std::string_view some) {
  expect(all.find(some) != std::string_view::npos, text("\"", some, "\" in: ", all));
}

}  // namespace test
