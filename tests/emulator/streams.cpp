// The stand-in runtime's streams and events, and the work that goes on them.
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "driver.hpp"

namespace emulator {
namespace {

[[noreturn]] void serve(stream& s) {
  ::pthread_setname_np(::pthread_self(), "gpu");
  std::unique_lock guard{s.lock};
  for (;;) {
    s.changed.wait(guard, [&] { return !s.queue.empty(); });
    work next = std::move(s.queue.front());
    s.queue.pop_front();
    guard.unlock();
    std::exchange(next, {})();
    guard.lock();
    ++s.done;
    s.changed.notify_all();
  }
}

stream* make_stream(bool blocking) {
  std::vector<stream*>& all = state().streams;
  auto found = std::ranges::find_if(all, [](stream* s) { return !s->in_use && s->done == s->pushed; });
  if (found == all.end()) {
    found = all.insert(all.end(), new stream);
    std::thread{serve, std::ref(**found)}.detach();
  }
  stream& created = **found;
  created.device = own_thread().device;
  created.blocking = blocking;
  created.in_use = true;
  return &created;
}

void wait_for(stream& waiter, stream& other, std::uint64_t count) {
  if (&waiter != &other && !other.has_done(count, false)) waiter.push([&other, count] { other.has_done(count, true); });
}

// The legacy stream and the blocking streams of its device wait for each other.
std::uint64_t push_in_order(stream& to, work next) {
  stream* const legacy = state().legacy.at(static_cast<std::size_t>(to.device));
  if (&to == legacy) {
    require_legacy_stream_usable(to.device);
    for (stream* const s : state().streams)
      if (s->blocking && s->device == to.device) wait_for(to, *s, s->pushed);
  } else if (to.blocking && legacy != nullptr) {
    wait_for(to, *legacy, legacy->pushed);
  }
  return to.push(std::move(next));
}

void await(driver_lock& guard, stream& s) {
  const std::uint64_t count = s.pushed;
  guard.unlock();
  s.has_done(count, true);
  require(!state().faulted, status::launch_failure);
}

// ROCm 5 refuses in any mode, but leaves the capture whole.
stream& require_waitable(stream* s) {
  stream& asked = resolve(s);
  if (asked.capture != nullptr) require_in_capture(*asked.capture, false, status::capture_unsupported);
  if (s == nullptr) require_legacy_stream_usable(asked.device);
  if (config().hip && config().rocm == 5)
    require(std::ranges::count(state().captures, capture_mode::global, &graph::mode) == 0, status::capture_unsupported);
  require_unsafe_call_allowed();
  return asked;
}

// CUDA does not count it as an error that work has not finished.
status readiness(status result, bool ready) { return result == status::success && !ready ? status::not_ready : result; }

// Kernels are registered before `main` starts, and unlike the driver's state they stay registered in a forked child.
struct kernel_table {
  static kernel_table& get() {
    static kernel_table& table = *new kernel_table;
    return table;
  }

  std::mutex lock;
  std::map<const void*, kernel_binder> binders;
};

kernel_binder binder_of(const void* kernel) {
  kernel_table& table = kernel_table::get();
  const std::scoped_lock guard{table.lock};
  return table.binders.at(kernel);
}

void load(const void* kernel) {
  if (state().loaded.insert(kernel).second) await_idle();
}

void note(const char* call) {
  if (call_log != nullptr) call_log->emplace_back(call);
}

status launch(const void* kernel, dim3 blocks, dim3 threads, void** arguments, stream* s, const char* how) {
  return enter([&](driver_lock&) {
    require(blocks.x != 0 && threads.x != 0 && threads.x <= 1024, status::invalid_value);
    load(kernel);
    enqueue(s, [=, body = binder_of(kernel)(kernel, arguments[0]), device = own_thread().device] {
      run_kernel(body, blocks.x, threads.x, device);
    });
    note(how);
  });
}

}  // namespace

std::uint64_t stream::push(work next) {
  const std::scoped_lock guard{lock};
  queue.push_back(std::move(next));
  changed.notify_all();
  return ++pushed;
}

bool stream::has_done(std::uint64_t count, bool blocks) {
  std::unique_lock guard{lock};
  changed.wait(guard, [&] { return !blocks || done >= count; });
  return done >= count;
}

stream& resolve(stream* s) {
  stream*& legacy = state().legacy.at(static_cast<std::size_t>(own_thread().device));
  if (s == nullptr && legacy == nullptr) legacy = make_stream(false);
  return s != nullptr ? *s : *legacy;
}

void enqueue(stream* s, work next) {
  stream& to = resolve(s);
  require(to.device == own_thread().device, status::invalid_value);
  work unless_faulted = [next = std::move(next)] {
    if (!state().faulted) next();
  };
  if (to.capture != nullptr) {
    add_node(to, std::move(unless_faulted));
  } else {
    push_in_order(to, std::move(unless_faulted));
  }
}

void await_idle() {
  for (stream* const s : state().streams) s->has_done(s->pushed, true);
}

stream* per_thread_stream() {
  struct own_streams {
    own_streams() = default;
    own_streams(const own_streams&) = delete;
    own_streams& operator=(const own_streams&) = delete;
    ~own_streams() {
      for (stream* const s : of_device)
        if (s != nullptr && maker == &state()) stream_destroy(s);
    }
    driver* maker = nullptr;
    std::array<stream*, most_devices> of_device{};
  };
  static thread_local own_streams own;
  if (std::exchange(own.maker, &state()) != &state()) own.of_device = {};
  stream*& s = own.of_device.at(static_cast<std::size_t>(own_thread().device));
  if (s == nullptr) enter([&](driver_lock&) { s = make_stream(true); }, true);
  return s;
}

status stream_create(stream** created) { return stream_create_with_priority(created, 0, 0); }

status stream_create_with_priority(stream** created, unsigned flags, int /*priority*/) {
  return enter([&](driver_lock&) { *created = make_stream(flags != non_blocking); });
}

status stream_destroy(stream* s) {
  return enter([&](driver_lock&) { s->in_use = false; }, true);
}

status stream_query(stream* s) {
  bool ready = false;
  const status result = enter([&](driver_lock&) {
    stream& asked = require_waitable(s);
    ready = asked.has_done(asked.pushed, false);
    require(!state().faulted, status::launch_failure);
  });
  return readiness(result, ready);
}

status stream_synchronize(stream* s) {
  return enter([&](driver_lock& guard) { await(guard, require_waitable(s)); });
}

status stream_wait_event(stream* s, event* e, unsigned /*flags*/) {
  return enter([&](driver_lock&) {
    stream& waiter = resolve(s);
    if (e->recorder == nullptr) return;
    if (e->capture != 0) return wait_in_capture(waiter, *e);
    require(!config().hip || e->recorder->capture == nullptr, status::capture_isolation);
    if (waiter.capture != nullptr) require_in_capture(*waiter.capture, false, status::capture_isolation);
    push_in_order(waiter, [recorder = e->recorder, count = e->count] { recorder->has_done(count, true); });
  });
}

status stream_add_callback(stream* s, void (*callback)(stream*, status, void*), void* context, unsigned /*flags*/) {
  return enter([&](driver_lock&) { enqueue(s, [=] { callback(s, status::success, context); }); });
}

status event_create_with_flags(event** created, unsigned /*flags*/) {
  return enter([&](driver_lock&) { *created = new event; });
}

status event_destroy(event* e) {
  return enter([&](driver_lock&) { delete e; }, true);
}

status event_record(event* e, stream* s) {
  return enter([&](driver_lock&) {
    stream& on = resolve(s);
    if (on.capture != nullptr) {
      *e = {.recorder = &on, .capture = on.capture->id, .nodes = on.dependencies};
    } else {
      *e = {.recorder = &on, .count = push_in_order(on, [] {})};
    }
    note("record");
  });
}

status event_query(event* e) {
  bool ready = true;
  const status result = enter([&](driver_lock&) {
    graph* const capture = e->recorder != nullptr ? e->recorder->capture : nullptr;
    if (capture != nullptr) require_in_capture(*capture, e->capture == 0 && !config().hip, status::captured_event);
    require_unsafe_call_allowed();
    if (e->recorder != nullptr) ready = e->recorder->has_done(e->count, false);
  });
  return readiness(result, ready);
}

// A copy to the device returns once it has read the bytes, from pageable memory into a buffer of its own. They land
// later.
status copy_on_default_stream(void* to, const void* from, std::size_t bytes, copy_kind /*kind*/) {
  return enter([&](driver_lock& guard) {
    const bool to_host = home_of(to) == rondo::detail::gpu::on_the_host;
    const auto staged = std::make_shared<std::vector<char>>();
    if (home_of(from) == rondo::detail::gpu::on_the_host)
      std::copy_n(static_cast<const char*>(from), bytes, std::back_inserter(*staged));
    enqueue(nullptr, [=] {
      if (!to_host) std::this_thread::sleep_for(std::chrono::milliseconds{30});
      std::memcpy(seen_by_driver(to), staged->empty() ? seen_by_driver(from) : staged->data(), bytes);
    });
    if (to_host) await(guard, resolve(nullptr));
  });
}

// A copy into pageable memory is not asynchronous.
status memcpy_async(void* to, const void* from, std::size_t bytes, copy_kind /*kind*/, stream* s) {
  return enter([&](driver_lock& guard) {
    if (config().on_copy) config().on_copy(to, from, bytes);
    enqueue(s, [=] { std::memcpy(seen_by_driver(to), seen_by_driver(from), bytes); });
    if (is_pageable(to) && resolve(s).capture == nullptr) await(guard, resolve(s));
  });
}

status memset_async(void* first, int value, std::size_t bytes, stream* s) {
  return enter([&](driver_lock&) { enqueue(s, [=] { std::memset(seen_by_driver(first), value, bytes); }); });
}

void register_kernel(const void* kernel, kernel_binder bind) {
  kernel_table& table = kernel_table::get();
  const std::scoped_lock guard{table.lock};
  table.binders[kernel] = bind;
}

status func_get_attributes(function_attributes* /*all*/, const void* kernel) {
  return enter([&](driver_lock&) { load(kernel); });
}

status launch_kernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments, std::size_t /*shared*/,
                     stream* s) {
  return launch(kernel, blocks, threads, arguments, s, "launch");
}

status launch_kernel_ex(const launch_config* how, const void* kernel, void** arguments) {
  const bool remote = how->numAttrs == 1 && how->attrs->id == attribute::memory_sync_domain &&
                      how->attrs->val.memSyncDomain == remote_domain;
  return launch(kernel, how->gridDim, how->blockDim, arguments, how->stream, remote ? "remote launch" : "launch");
}

}  // namespace emulator
