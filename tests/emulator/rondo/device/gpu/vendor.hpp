// The vendor's layer on the emulator. The include path puts this file in place of the library's.
#pragma once

#include <atomic>
#include <bit>
#include <cstring>
#include <rondo/core/float16.hpp>
#include <rondo/core/text.hpp>

#include "../../../emulator.hpp"

#define RONDO_KERNEL void
#define RONDO_ARGUMENT const
#define RONDO_ON_GPU inline
#define RONDO_UNROLLED
#define RONDO_ROLLED

namespace emulator {

struct layer {
  using stream = emulator::stream*;
  using event = emulator::event*;
  using site = std::source_location;

  static constexpr const char* name = "emulated";
  static constexpr auto memory = rondo::transport::residence::memory::hip;

  static int count() noexcept { return chosen().devices; }
  static int current() { return current_device(); }
  static bool select(int device) noexcept {
    return device >= 0 && device < count() && (current_device() = device, true);
  }

  static rondo::detail::gpu::properties properties_of(int device) {
    enter_driver();
    return {rondo::detail::text("waves of ", chosen().wave), rondo::detail::text("0000:0", device, ":00.0"),
            chosen().multiprocessors(), chosen().threads()};
  }

  static std::byte* allocate(memory_kind kind, std::size_t bytes) {
    enter_driver();
    return emulator::allocate(kind, current(), bytes);
  }
  static void release(memory_kind /*kind*/, std::byte* first) { close_import(first); }
  static int home_of(const void* pointer) { return enter_driver(), emulator::home_of(pointer); }

  static bool reach(int other) { return chosen().peer_access && (open_device(current(), other), true); }
  static bool export_memory(std::byte* first, memory_handle& handle) { return emulator::export_memory(first, handle); }
  static std::byte* import_memory(const memory_handle& handle) { return emulator::import_memory(current(), handle); }
  static void close_import(std::byte* first) {
    with_idle_device([&] { emulator::release(first); });
  }

  static stream make_stream(bool /*urgent*/ = false) { return emulator::make_stream(); }
  static event make_event() { return emulator::make_event(); }
  static void destroy(auto handle) { emulator::destroy(handle); }
  static void record(event e, stream s) { emulator::record(e, s); }
  static void wait(stream s, event e) { emulator::wait(s, e); }
  static void finish(auto handle) { emulator::finished(handle, true); }
  static bool finished(auto handle) { return emulator::finished(handle, false); }
  static std::uint64_t capture_of(stream s) { return emulator::capture_of(s); }

  static void copy(void* to, const void* from, std::size_t bytes, stream s) {
    enqueue(s, [=] { std::memcpy(seen_by_driver(to), seen_by_driver(from), bytes); });
  }
  static void clear(void* first, std::size_t bytes, stream s) {
    enqueue(s, [=] { std::memset(seen_by_driver(first), 0, bytes); });
  }

  static void preload(const void* kernel) { load(kernel); }

  template <class Argument>
  static void launch(void (*kernel)(Argument), unsigned blocks, unsigned threads, stream s, const Argument& argument) {
    static_assert(sizeof argument <= 4096);
    if (blocks == 0 || threads == 0 || threads > rondo::detail::gpu::most_threads) crash("a launch has a bad shape");
    load(reinterpret_cast<const void*>(kernel));
    enqueue(s, [=, device = current()] { run_kernel([&] { kernel(argument); }, blocks, threads, device); });
  }

  static unsigned thread() { return here().thread; }
  static unsigned threads() { return here().threads; }
  static unsigned block() { return here().block; }
  static unsigned blocks() { return here().blocks; }

  static void barrier(site where = site::current()) { barrier_any(false, where); }
  static bool barrier_any(bool mine, site where = site::current()) {
    return sabotaged(where) ? mine : emulator::barrier(mine);
  }
  static void pause() { emulator::pause(); }

  template <class T>
  static T read(const void* from) {
    T value;
    std::memcpy(&value, seen_by_kernel(from, sizeof value), sizeof value);
    return value;
  }
  template <class T>
  static void write(void* to, T value) {
    std::memcpy(seen_by_kernel(to, sizeof value), &value, sizeof value);
  }

  static std::uint64_t load_relaxed(const std::uint64_t* word) { return atomic(word).load(std::memory_order_relaxed); }
  static std::uint64_t load_acquire(const std::uint64_t* word, site where = site::current()) {
    return sabotaged(where) ? load_relaxed(word) : atomic(word).load(std::memory_order_acquire);
  }
  static void store_relaxed(std::uint64_t* word, std::uint64_t value) {
    keep_step();
    atomic(word).store(value, std::memory_order_relaxed);
  }
  static void store_release(std::uint64_t* word, std::uint64_t value, site where = site::current()) {
    if (sabotaged(where)) return store_relaxed(word, value);
    keep_step();
    atomic(word).store(value, std::memory_order_release);
  }
  static std::uint64_t exchange(std::uint64_t* word, std::uint64_t value) {
    return atomic(word).exchange(value, std::memory_order_relaxed);
  }

  static void keep_subnormals() {}
  static auto add(auto a, auto b) { return rounded(a + b); }
  static auto subtract(auto a, auto b) { return rounded(a - b); }
  static auto multiply(auto a, auto b) { return rounded(a * b); }
  static auto divide(auto a, auto b) { return rounded(a / b); }
  static float widen_half(std::uint16_t bits) { return std::bit_cast<rondo::float16>(bits); }
  static std::uint16_t narrow_half(float value) { return std::bit_cast<std::uint16_t>(rondo::float16{value}); }

 private:
  static std::atomic_ref<std::uint64_t> atomic(const std::uint64_t* word) {
    return std::atomic_ref{*static_cast<std::uint64_t*>(seen_by_kernel(word, sizeof *word))};
  }

  // NVIDIA's arithmetic gives this NaN, whatever went in.
  template <class Real>
  static Real rounded(Real exact) {
    const volatile Real stored = exact;
    if constexpr (sizeof(Real) == 4) {
      if (__builtin_isnan(stored) != 0) return std::bit_cast<float>(0x7fffffffU);
    }
    return stored;
  }
};

}  // namespace emulator

namespace rondo::device {

using gpu = detail::gpu::policy<emulator::layer>;

}  // namespace rondo::device
