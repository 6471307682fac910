// The switches and counters of the strict libfabric, a test double that wraps the real library.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

struct strict_controls {
  const char* provider = nullptr;                       // the name that it goes by, if not the real one's
  void* (*device_view)(const void* address) = nullptr;  // where a GPU's bytes really lie; with this it has FI_HMEM
  bool registers_by_itself = false;                     // as efa does, unless the program offers FI_MR_LOCAL
  std::size_t bits_per_second = 0;                      // the link's rate, if it tells one
  int domain_error = 0;                                 // the result of opening a domain, if not success
  std::atomic<bool> breaks_long_sends = false;          // they end in the error queue
  std::atomic<bool> holds_long_sends = false;           // they are refused for now
  std::atomic<bool> loses_long_sends = false;           // they complete, but never arrive
  std::atomic<const void*> unregistrable = nullptr;     // a range that holds this byte is refused
  std::atomic<bool> drops_everything = false;
  std::atomic<std::uint64_t> endpoints = 0, registrations = 0;  // now open
  std::atomic<std::uint64_t> injected = 0, device_bytes = 0;    // so far
  std::atomic<std::uint64_t> sends = 0;                         // so far, without those that were injected
  std::atomic<const void*> last_long_send = nullptr;
  std::string job_key;  // that the last domain was given, in the way of psm3 or of opx
};
