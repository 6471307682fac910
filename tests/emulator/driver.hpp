// What the parts of the stand-in runtime share: its streams, events and graphs, and the way into each call.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "emulator.hpp"

namespace emulator {

using work = std::function<void()>;
using driver_lock = std::unique_lock<std::mutex>;

struct graph_node {
  work body;
  std::vector<const graph_node*> dependencies;
};

// A capture in progress, and afterwards its result.
struct graph {
  std::uint64_t id;
  capture_mode mode;
  std::thread::id thread;
  std::vector<stream*> streams;  // the origin first
  std::deque<graph_node> nodes{};
  std::multimap<stream*, stream*> forks{};  // from the stream that recorded an event to one that waited for it
  bool invalidated = false;
  int owners = 1;
};

// Runs its work in order, on a thread of its own.
struct stream {
  stream() = default;
  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;
  ~stream() = delete;  // a destroyed stream is kept for reuse, since its work may go on

  std::uint64_t push(work next);  // returns how much has been pushed
  bool has_done(std::uint64_t count, bool blocks);

  int device = 0;
  bool blocking = false, in_use = true;
  graph* capture = nullptr;
  std::vector<const graph_node*> dependencies;  // of its next node

  std::mutex lock;  // guards the rest
  std::condition_variable changed;
  std::deque<work> queue;
  std::atomic<std::uint64_t> pushed = 0, done = 0;
};

struct event {
  stream* recorder = nullptr;
  std::uint64_t count = 0;    // of the recorder's work
  std::uint64_t capture = 0;  // in which it was recorded, after these nodes
  std::vector<const graph_node*> nodes{};
};

struct driver {
  std::mutex lock;  // each call holds it, unless it only waits for a stream
  std::vector<stream*> streams;
  std::array<stream*, most_devices> legacy{};
  std::vector<graph*> captures;
  std::set<const void*> loaded;
  std::uint64_t last_capture = 0;
  std::atomic<bool> faulted = false;
  std::atomic<std::uint64_t> background_calls = 0;
};

struct thread_state {
  int device = 0;
  status last_error = status::success;
  capture_mode mode = capture_mode::global;
};

// devices.cpp
driver& state();
thread_state& own_thread();
void require(bool holds, status otherwise);

// Runs a call's body under the driver's lock, and returns the status of the first `require` that fails, or success.
status enter(const std::function<void(driver_lock&)>& body, bool despite_fault = false);

// memory.cpp
void open_device(int to, int owner);
bool is_pageable(const void* pointer);

// streams.cpp. All from here on need the driver's lock.
stream& resolve(stream* s);
void enqueue(stream* s, work next);
void await_idle();

// capture.cpp
void require_in_capture(graph& capture, bool holds, status otherwise);  // or else it is invalidated
void require_legacy_stream_usable(int device);
void require_unsafe_call_allowed();
void wait_in_capture(stream& waiter, const event& e);
void add_node(stream& s, work body);

}  // namespace emulator
