// Running a kernel: as fibers in a seeded random order, or as threads for a sanitizer to watch.
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/context/fiber.hpp>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <random>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "emulator.hpp"

namespace emulator {
namespace {

namespace context = boost::context;

enum class lane_state : std::uint8_t { ready, spinning, at_barrier, done };

struct block {
  std::mutex lock;
  std::condition_variable passed;
  unsigned waiting = 0, left = 0, crossings = 0;
  bool any = false, result = false;
  alignas(16) std::array<std::byte, 1024> shared{};

  // True for the last thread to come.
  bool arrive(bool mine, unsigned threads) {
    if (left != 0) crash("a thread waits at a barrier for one that has left");
    any |= mine;
    if (++waiting != threads) return false;
    result = std::exchange(any, false);
    waiting = 0;
    ++crossings;
    return true;
  }

  void leave() {
    if (waiting != 0) crash("a thread leaves while others wait at a barrier");
    ++left;
  }
};

struct lane {
  position place{};
  block* own_block = nullptr;
  lane_state state = lane_state::ready;
  unsigned crossings = 0, pauses = 0;
  context::fiber self, scheduler;  // both empty if it is a thread

  void yield(lane_state next) {
    state = next;
    scheduler = std::move(scheduler).resume();
  }
};

thread_local lane* running = nullptr;

void rest(unsigned idle_rounds) {
  if (idle_rounds < 200) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::chrono::microseconds{20});
  }
}

// A stream's thread keeps its fibers' stacks.
struct kept_stack {
  static constexpr std::size_t bytes =
      (32 << 10) + 192;  // no multiple of a page, or their tops would share a cache set
  static inline thread_local std::vector<std::unique_ptr<char, decltype(&std::free)>> stacks;

  std::size_t index;

  [[nodiscard]] context::stack_context allocate() const {
    if (index == stacks.size()) stacks.emplace_back(static_cast<char*>(std::malloc(bytes)), &std::free);
    return {.size = bytes, .sp = stacks[index].get() + bytes};
  }
  static void deallocate(context::stack_context& /*stack*/) {}
};

// Each thread of a wave goes on to its next atomic store, pause or barrier. While any spins, the others stand still, as
// they may on hardware. Returns whether any got further.
bool advance(std::span<lane> wave, std::mt19937_64& random) {
  for (lane& l : wave)
    if (l.state == lane_state::at_barrier && l.crossings != l.own_block->crossings) l.state = lane_state::ready;
  const lane_state turn =
      std::ranges::count(wave, lane_state::spinning, &lane::state) != 0 ? lane_state::spinning : lane_state::ready;
  const std::size_t first = random() % wave.size();
  const bool backward = random() % 2 == 0;
  bool moved = false;
  for (std::size_t i = 0; i < wave.size(); ++i) {
    lane& l = wave[(first + (backward ? wave.size() - i : i)) % wave.size()];
    if (l.state != turn) continue;
    running = &l;
    l.self = std::move(l.self).resume();
    moved |= turn != lane_state::spinning || l.state != lane_state::spinning;
  }
  return moved;
}

void run_fibers(std::span<lane> all, const std::function<void()>& body) {
  static std::atomic<std::uint64_t> kernels = 0;
  std::mt19937_64 random{(config().seed << 32) + kernels++};
  std::vector<std::span<lane>> waves;
  for (std::size_t i = 0; i < all.size(); ++i) {
    lane& l = all[i];
    l.self = {std::allocator_arg, kept_stack{i}, [&](context::fiber&& scheduler) {
                l.scheduler = std::move(scheduler);
                body();
                l.own_block->leave();
                l.state = lane_state::done;
                return std::move(l.scheduler);
              }};
    if (l.place.thread % config().wave == 0)
      waves.push_back(all.subspan(i, std::min(config().wave, l.place.threads - l.place.thread)));
  }
  for (unsigned idle = 0; !waves.empty();) {
    std::ranges::shuffle(waves, random);
    bool moved = false;
    for (const std::span<lane> wave : waves)
      for (std::uint64_t lead = random() % 4 == 0 ? 64 : 1; lead != 0 && advance(wave, random); --lead) moved = true;
    std::erase_if(waves, [](std::span<lane> w) {
      return std::ranges::count(w, lane_state::done, &lane::state) == std::ssize(w);
    });
    if (moved) {
      idle = 0;
    } else {
      rest(++idle);
    }
  }
}

void run_threads(std::span<lane> all, const std::function<void()>& body) {
  std::vector<std::jthread> threads;
  for (lane& l : all)
    threads.emplace_back([&] {
      running = &l;
      body();
      const std::scoped_lock guard{l.own_block->lock};
      l.own_block->leave();
    });
}

}  // namespace

// A few more blocks than there are multiprocessors are resident at a time.
void run_kernel(const std::function<void()>& body, unsigned blocks, unsigned threads, int device) {
  const unsigned resident = std::max(1U, config().multiprocessors() * config().threads() * 2 / threads);
  for (unsigned first = 0; first < blocks; first += resident) {
    std::deque<block> thread_blocks(std::min(resident, blocks - first));
    std::vector<lane> all(thread_blocks.size() * threads);
    for (unsigned i = 0; lane & l : all) {
      l.place = {i % threads, threads, first + (i / threads), blocks, device};
      l.own_block = &thread_blocks[i++ / threads];
    }
    if (config().os_threads) {
      run_threads(all, body);
    } else {
      run_fibers(all, body);
    }
  }
}

const position& here() { return running->place; }

void* shared_memory(std::size_t bytes) {
  if (bytes > running->own_block->shared.size()) crash("a kernel wants too much shared memory");
  return running->own_block->shared.data();
}

bool barrier(bool mine) {
  lane& me = *running;
  block& own_block = *me.own_block;
  if (me.scheduler) {
    me.crossings = own_block.crossings;
    own_block.arrive(mine, me.place.threads);
    me.yield(lane_state::at_barrier);
    return own_block.result;
  }
  std::unique_lock guard{own_block.lock};
  me.crossings = own_block.crossings;
  if (own_block.arrive(mine, me.place.threads)) own_block.passed.notify_all();
  own_block.passed.wait(guard, [&] { return own_block.crossings != me.crossings; });
  me.pauses = 0;
  return own_block.result;
}

void pause() { running->scheduler ? running->yield(lane_state::spinning) : rest(++running->pauses); }

void keep_step() {
  if (running->scheduler) running->yield(lane_state::ready);
}

bool sabotaged(const std::source_location& where) {
  const std::string& site = config().sabotage;
  return !site.empty() && (std::string{where.file_name()} + ":" + std::to_string(where.line())).ends_with(site);
}

}  // namespace emulator
