// The vendor layer on the emulator: the library's own runtime calls for CUDA or HIP, and stand-ins for the intrinsics
// that kernels use. The include path puts this file in place of the library's.
#pragma once

#include <atomic>
#include <bit>
#include <cstring>
#include <rondo/core/float16.hpp>
#include <rondo/device/gpu/vendor/cuda_host.hpp>
#include <rondo/device/gpu/vendor/hip_host.hpp>
#include <utility>

#include "../../../emulator.hpp"

#define RONDO_KERNEL void
#define RONDO_ARGUMENT const
#define RONDO_ON_GPU inline
#define RONDO_UNROLLED
#define RONDO_ROLLED

namespace emulator {

// A host call of the vendor that the test has chosen.
template <class Result, class... Parameters>
struct either {
  constexpr either(Result (*cuda)(Parameters...), Result (*hip)(Parameters...)) : of_cuda{cuda}, of_hip{hip} {}

  Result operator()(Parameters... arguments) const {
    return (config().hip ? of_hip : of_cuda)(std::forward<Parameters>(arguments)...);
  }

  Result (*of_cuda)(Parameters...);
  Result (*of_hip)(Parameters...);
};

struct layer {
  using cuda = rondo::detail::gpu::cuda_host;
  using hip = rondo::detail::gpu::hip_host;
  using stream = cuda::stream;
  using event = cuda::event;
  using graph_node = cuda::graph_node;
  using site = std::source_location;

  static inline const char* name = "emulated";  // a process may change it, to be another vendor's
  static constexpr auto memory = rondo::transport::residence::memory::hip;

  static constexpr either check{cuda::check, hip::check};
  static constexpr either count{cuda::count, hip::count};
  static constexpr either why_no_device{cuda::why_no_device, hip::why_no_device};
  static constexpr either current_device{cuda::current_device, hip::current_device};
  static constexpr either set_device{cuda::set_device, hip::set_device};
  static constexpr either device_at{cuda::device_at, hip::device_at};
  static constexpr either can_access{cuda::can_access, hip::can_access};
  static constexpr either enable_access{cuda::enable_access, hip::enable_access};
  static constexpr either may_try_hidden_peers{cuda::may_try_hidden_peers, hip::may_try_hidden_peers};
  static constexpr either has_direct_link{cuda::has_direct_link, hip::has_direct_link};
  static constexpr either allocate{cuda::allocate, hip::allocate};
  static constexpr either release{cuda::release, hip::release};
  static constexpr either device_of{cuda::device_of, hip::device_of};
  static constexpr either export_memory{cuda::export_memory, hip::export_memory};
  static constexpr either import_memory{cuda::import_memory, hip::import_memory};
  static constexpr either close_import{cuda::close_import, hip::close_import};
  static constexpr either make_event{cuda::make_event, hip::make_event};
  static constexpr either default_stream{cuda::default_stream, hip::default_stream};
  static constexpr either record{cuda::record, hip::record};
  static constexpr either try_wait{cuda::try_wait, hip::try_wait};
  static constexpr either synchronize{cuda::synchronize, hip::synchronize};
  static constexpr either finished{cuda::finished, hip::finished};
  static constexpr either capture_id{cuda::capture_id, hip::capture_id};
  static constexpr either capture_dependencies{cuda::capture_dependencies, hip::capture_dependencies};
  static constexpr either add_capture_dependencies{cuda::add_capture_dependencies, hip::add_capture_dependencies};
  static constexpr either copy{cuda::copy, hip::copy};
  static constexpr either clear{cuda::clear, hip::clear};
  static constexpr either preload{cuda::preload, hip::preload};
  static constexpr either launch{cuda::launch, hip::launch};
  static constexpr either launch_remote{cuda::launch_remote, hip::launch_remote};

  static stream make_stream(bool high_priority = false) {
    return either{cuda::make_stream, hip::make_stream}(high_priority);
  }
  static void destroy(auto* handle) { config().hip ? hip::destroy(handle) : cuda::destroy(handle); }

  static rondo::detail::gpu::device_properties properties_of(int device) {
    auto properties = config().hip ? hip::properties_of(device) : cuda::properties_of(device);
    properties.socket = config().one_socket ? 0 : device;
    return properties;
  }

  // Registers the kernel with the runtime, as the code that a vendor's compiler generates does.
  template <class Args>
  static const void* handle_of(void (*kernel)(Args)) {
    static_assert(sizeof(Args) <= 4096);
    register_kernel(cuda::handle_of(kernel), [](const void* handle, const void* args) {
      const auto typed = reinterpret_cast<void (*)(Args)>(const_cast<void*>(handle));
      return std::function<void()>{[typed, copy = *static_cast<const Args*>(args)] { typed(copy); }};
    });
    return cuda::handle_of(kernel);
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
  static void trap() { fault(); }
  static unsigned uniform(unsigned value) { return value; }
  static void await_loads() {}

  template <class T>
  static T& shared() {
    return *static_cast<T*>(shared_memory(sizeof(T)));
  }

  template <class T>
  static T read(const void* from) {
    if (config().on_access) config().on_access(here(), from, sizeof(T), false);
    T value;
    std::memcpy(&value, seen_by_kernel(from, sizeof value), sizeof value);
    return value;
  }
  template <class T>
  static void write(void* to, T value) {
    if (config().on_access) config().on_access(here(), to, sizeof value, true);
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
