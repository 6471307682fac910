// The boundary between C and C++: exceptions become statuses here. It also defines the options and job handles.
#pragma once

#include <new>
#include <rondo/api.hpp>
#include <stop_token>
#include <string>
#include <vector>

#include "gpu.hpp"
#include "rondo.h"

struct rondo_options {
  std::stop_source stop_source;
  rondo::options impl{.stop = stop_source.get_token()};
  std::optional<rondo_c::named_gpu> gpu;
};

struct rondo_job {
  rondo::job impl;
};

namespace rondo_c {

// Call it in a catch block. It stores the exception for rondo_last_error, and returns its status.
rondo_status record_exception() noexcept;

rondo_status guarded(auto action) noexcept {
  try {
    action();
    return RONDO_OK;
  } catch (...) {
    return record_exception();
  }
}

[[noreturn]] inline void refuse(const std::string& why) { throw rondo::error{rondo::errc::invalid_argument, why}; }

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(name + std::string{" is NULL"});
  return pointer;
}

// Stores the result of `make` in `*place`. After a failure that handle is null, and so safe to destroy.
template <class Handle>
rondo_status create(Handle** place, auto make) noexcept {
  return guarded([&] {
    *required(place, "the place for the result") = nullptr;
    *place = make();
  });
}

inline char* copy_of(const std::string& text) {
  char* const copy = new char[text.size() + 1]{};
  text.copy(copy, text.size());
  return copy;
}

inline rondo::options or_defaults(const rondo_options* options) {
  return options != nullptr ? options->impl : rondo::options{};
}

}  // namespace rondo_c
