// The stand-in runtime's errors and devices.
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "driver.hpp"

namespace emulator {
namespace {

struct refusal : std::runtime_error {
  explicit refusal(status why) : std::runtime_error{get_error_string(why)}, result{why} {}
  status result;
};

void require_device(int device) { require(device >= 0 && device < config().devices, status::invalid_device); }

// No real machine has this PCI domain.
std::string bus_of(int device) { return "fffe:" + std::to_string(10 + device) + ":00.0"; }

bool has_peer_access(int device, int peer) {
  return config().peer_access && device != peer && device / config().island == peer / config().island;
}

settings from_environment() {
#if defined(__has_feature)
  // NOLINTNEXTLINE(misc-redundant-expression)
  constexpr bool sanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  constexpr bool sanitized = true;
#else
  constexpr bool sanitized = false;
#endif
  settings created{.os_threads = sanitized};
  if (const char* const value = std::getenv("TEST_GPUS"))
    created.devices = std::clamp(std::stoi(value), 0, most_devices);
  if (const char* const value = std::getenv("TEST_VENDOR")) created.hip = std::string_view{value} == "hip";
  if (const char* const value = std::getenv("TEST_SEED")) created.seed = std::stoull(value);
  if (const char* const value = std::getenv("TEST_SABOTAGE")) created.sabotage = value;
  return created;
}

}  // namespace

settings& config() {
  static settings& all = *new settings{from_environment()};
  return all;
}

void crash(const char* why) {
  std::fprintf(stderr, "emulated GPU: %s\n", why);
  std::abort();
}

// A forked child starts afresh.
driver& state() {
  static driver* own = [] {
    ::pthread_atfork(nullptr, nullptr, [] { own = new driver; });
    return new driver;
  }();
  return *own;
}

thread_state& own_thread() {
  static thread_local thread_state own;
  return own;
}

void require(bool holds, status otherwise) {
  if (!holds) throw refusal{otherwise};
}

status enter(const std::function<void(driver_lock&)>& body, bool despite_fault) try {
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  if (std::string_view{name.data()} == "rondo") ++state().background_calls;
  require(despite_fault || !state().faulted, status::launch_failure);
  driver_lock guard{state().lock};
  body(guard);
  return status::success;
} catch (const refusal& refused) {
  own_thread().last_error = refused.result;
  return refused.result;
}

void fault() { state().faulted = true; }

std::uint64_t background_calls() { return state().background_calls; }

const char* get_error_string(status result) {
  constexpr std::array words{"no error",
                             "not ready",
                             "invalid argument",
                             "no device",
                             "invalid device ordinal",
                             "out of memory",
                             "peer access is not supported",
                             "peer access is already enabled",
                             "an earlier kernel has faulted",
                             "not permitted during a capture",
                             "the capture has been invalidated",
                             "two captures would merge",
                             "a forked stream was not joined",
                             "a dependency would cross the bounds of a capture",
                             "the legacy stream would depend on a captured one",
                             "the event belongs to a capture"};
  return words.at(static_cast<std::size_t>(result));
}

status get_last_error() { return std::exchange(own_thread().last_error, status::success); }
status peek_at_last_error() { return own_thread().last_error; }

// These three take no lock, so another thread's wait does not block them.
status get_device_count(int* count) {
  if (config().devices == 0) return own_thread().last_error = status::no_device;
  *count = config().devices;
  return status::success;
}

status get_device(int* device) {
  *device = own_thread().device;
  return status::success;
}

status set_device(int device) {
  if (device < 0 || device >= config().devices) return own_thread().last_error = status::invalid_device;
  own_thread().device = device;
  return status::success;
}

status get_device_properties(device_properties* all, int device) {
  return enter([&](driver_lock&) {
    require_device(device);
    *all = {};
    ("waves of " + std::to_string(config().wave)).copy(all->name, sizeof all->name - 1);
    (config().architecture + ":sramecc+:xnack-").copy(all->gcnArchName, sizeof all->gcnArchName - 1);
    all->multiProcessorCount = static_cast<int>(config().multiprocessors());
    all->maxThreadsPerBlock = static_cast<int>(config().threads());
  });
}

status device_get_attribute(int* value, attribute which, int device) {
  return enter([&](driver_lock&) {
    require_device(device);
    require(which <= attribute::host_page_tables, status::invalid_value);
    if (which == attribute::kernel_timeout) *value = config().drives_display ? 1 : 0;
    if (which == attribute::rdma_writes_ordering) *value = config().orders_rdma_writes ? 100 : 0;
    if (which == attribute::host_page_tables) *value = 0;
  });
}

status device_get_pci_bus_id(char* bus, int length, int device) {
  return enter([&](driver_lock&) {
    require_device(device);
    std::snprintf(bus, static_cast<std::size_t>(length), "%s", bus_of(device).c_str());
  });
}

status device_get_by_pci_bus_id(int* device, const char* bus) {
  return enter([&](driver_lock&) {
    *device = 0;
    while (*device < config().devices && bus_of(*device) != bus) ++*device;
    require_device(*device);
    require(!config().hides_peers || *device == own_thread().device, status::invalid_device);
  });
}

status device_can_access_peer(int* possible, int device, int peer) {
  return enter([&](driver_lock&) {
    require_device(peer);
    *possible = has_peer_access(device, peer) ? 1 : 0;
  });
}

status device_enable_peer_access(int peer, unsigned /*flags*/) {
  return enter([&](driver_lock&) {
    require_device(peer);
    require(has_peer_access(own_thread().device, peer), status::peer_access_unsupported);
    open_device(own_thread().device, peer);
  });
}

status device_get_p2p_attribute(int* value, attribute which, int device, int peer) {
  return enter([&](driver_lock&) {
    require(which == attribute::native_atomics && device != peer, status::invalid_value);
    *value = config().direct_links ? 1 : 0;
  });
}

status get_link_type_and_hop_count(int device, int peer, std::uint32_t* type, std::uint32_t* hops) {
  constexpr std::uint32_t pcie = 2;
  constexpr std::uint32_t xgmi = 4;
  return enter([&](driver_lock&) {
    require(device != peer, status::invalid_value);
    *type = config().direct_links ? xgmi : pcie;
    *hops = 1;
  });
}

}  // namespace emulator
