// The emulator's driver: streams that run on threads of their own, events, and graphs.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <list>
#include <mutex>
#include <rondo/core/error.hpp>
#include <set>
#include <string_view>
#include <thread>
#include <vector>

#include "emulator.hpp"

namespace emulator {

// Its work in the order of capture, which honours all its edges.
struct graph {
  std::uint64_t id;
  std::vector<std::function<void()>> work{};
  std::vector<stream*> streams{};
};

struct stream {
  explicit stream(int owner) : device{owner} {}
  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;
  ~stream() {
    std::unique_lock guard{lock};
    closing = true;
    changed.notify_all();
    guard.unlock();
    worker.join();
  }

  std::uint64_t push(std::function<void()> work) {
    const std::scoped_lock guard{lock};
    queue.push_back(std::move(work));
    changed.notify_all();
    return ++pushed;
  }

  bool has_done(std::uint64_t count, bool blocks) {
    std::unique_lock guard{lock};
    count = std::min(count, pushed);
    changed.wait(guard, [&] { return !blocks || done >= count; });
    return done >= count;
  }

  void serve() {
    ::pthread_setname_np(::pthread_self(), "gpu");
    std::unique_lock guard{lock};
    for (;; ++done, changed.notify_all()) {
      changed.wait(guard, [&] { return closing || !queue.empty(); });
      if (queue.empty()) return;
      const std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      guard.unlock();
      work();
      guard.lock();
    }
  }

  int device;
  std::shared_ptr<graph> capturing;
  std::mutex lock;
  std::condition_variable changed;
  std::deque<std::function<void()>> queue;
  std::uint64_t pushed = 0, done = 0;
  bool closing = false;
  std::thread worker{[this] { serve(); }};
};

struct event {
  stream* after = nullptr;
  std::uint64_t count = 0;
  std::shared_ptr<graph> captured;
};

namespace {

constexpr std::uint64_t everything = ~std::uint64_t{0};

// A stream that is destroyed is kept for the next, since its work may go on.
struct driver {
  std::mutex lock;
  std::list<stream> streams;
  std::vector<stream*> spare;
  std::array<stream*, most_devices> defaults{};
  std::set<const void*> loaded;
  std::uint64_t captures = 0;
  std::atomic<bool> faulted = false;
  std::atomic<std::uint64_t> background_calls = 0;
};

// A forked child starts afresh.
driver& state() {
  static driver* own = [] {
    ::pthread_atfork(nullptr, nullptr, [] { own = new driver; });
    return new driver;
  }();
  return *own;
}

void require(bool holds, const char* otherwise) {
  if (!holds) rondo::detail::fail(rondo::errc::device, "the emulated GPU refuses: ", otherwise);
}

std::unique_lock<std::mutex> enter(bool despite_fault = false) {
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  if (std::string_view{name.data()} == "rondo") ++state().background_calls;
  require(despite_fault || !state().faulted, "an earlier kernel has faulted");
  return std::unique_lock{state().lock};
}

stream& resolve(stream* s) {
  stream*& fallback = state().defaults.at(static_cast<std::size_t>(current_device()));
  if (s == nullptr && fallback == nullptr) fallback = &state().streams.emplace_back(current_device());
  return s != nullptr ? *s : *fallback;
}

void await_idle() {
  for (stream& s : state().streams) s.has_done(everything, true);
}

bool report(std::unique_lock<std::mutex> guard, stream* s, std::uint64_t count, bool blocks) {
  guard.unlock();
  const bool done = s == nullptr || s->has_done(count, blocks);
  require(!state().faulted, "an earlier kernel has faulted");
  return done;
}

}  // namespace

settings& chosen() {
  static settings& all = []() -> settings& {
#if defined(__has_feature)
    // NOLINTNEXTLINE(misc-redundant-expression)
    constexpr bool sanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    constexpr bool sanitized = true;
#else
    constexpr bool sanitized = false;
#endif
    settings& made = *new settings{.os_threads = sanitized, .sabotage = ""};
    if (const char* const value = std::getenv("TEST_GPUS"))
      made.devices = std::clamp(std::stoi(value), 0, most_devices);
    if (const char* const value = std::getenv("TEST_SEED")) made.seed = std::stoull(value);
    if (const char* const value = std::getenv("TEST_SABOTAGE")) made.sabotage = value;
    return made;
  }();
  return all;
}

int& current_device() {
  static thread_local int device = 0;
  return device;
}

void enter_driver() { enter(); }

void with_idle_device(const std::function<void()>& action) {
  const auto guard = enter(true);
  await_idle();
  action();
}

void load(const void* kernel) {
  const auto guard = enter();
  if (state().loaded.insert(kernel).second) await_idle();
}

stream* make_stream() {
  const auto guard = enter();
  std::vector<stream*>& spare = state().spare;
  const auto idle = std::ranges::find_if(spare, [](stream* s) { return s->has_done(everything, false); });
  if (idle == spare.end()) return &state().streams.emplace_back(current_device());
  stream* const again = *idle;
  spare.erase(idle);
  again->device = current_device();
  return again;
}

void destroy(stream* s) {
  const auto guard = enter(true);
  state().spare.push_back(s);
}

event* make_event() { return enter(), new event; }
void destroy(event* e) { enter(true), delete e; }

void enqueue(stream* s, std::function<void()> work) {
  const auto guard = enter();
  stream& to = resolve(s);
  require(to.device == current_device(), "the stream is another device's");
  auto unless_faulted = [work = std::move(work)] {
    if (!state().faulted) work();
  };
  to.capturing ? to.capturing->work.emplace_back(std::move(unless_faulted)), 0 : to.push(std::move(unless_faulted));
}

void record(event* e, stream* s) {
  const auto guard = enter();
  stream& on = resolve(s);
  *e = {&on, on.capturing ? 0 : on.push([] {}), on.capturing};
}

void wait(stream* s, event* e) {
  const auto guard = enter();
  stream& waiter = resolve(s);
  if (e->captured) {
    require(!e->captured->streams.empty(), "the event's capture has ended");
    require(!waiter.capturing || waiter.capturing == e->captured, "two captures would merge");
    if (!std::exchange(waiter.capturing, e->captured)) e->captured->streams.push_back(&waiter);
  } else if (e->after != nullptr) {
    require(!waiter.capturing, "a captured stream waits for work outside the capture");
    waiter.push([after = e->after, count = e->count] { after->has_done(count, true); });
  }
}

bool finished(stream* s, bool blocks) {
  auto guard = enter();
  stream& asked = resolve(s);
  require(!asked.capturing, "a captured stream is waited for");
  return report(std::move(guard), &asked, everything, blocks);
}

bool finished(event* e, bool blocks) {
  auto guard = enter();
  require(!e->captured, "a captured event is waited for");
  return report(std::move(guard), e->after, e->count, blocks);
}

std::uint64_t capture_of(stream* s) {
  const auto guard = enter();
  const stream& asked = resolve(s);
  return asked.capturing ? asked.capturing->id : 0;
}

std::shared_ptr<graph> capture(stream* s, const std::function<void()>& calls) {
  auto guard = enter();
  const auto made = s->capturing = std::make_shared<graph>(graph{.id = ++state().captures, .streams = {s}});
  guard.unlock();
  calls();
  guard.lock();
  for (stream* const joined : std::exchange(made->streams, {})) joined->capturing.reset();
  return made;
}

void replay(const std::shared_ptr<graph>& recorded, stream* s, std::size_t most) {
  for (std::size_t i = 0; i < std::min(most, recorded->work.size()); ++i) enqueue(s, recorded->work[i]);
}

void fault() { state().faulted = true; }

std::uint64_t background_calls() { return state().background_calls; }

}  // namespace emulator
