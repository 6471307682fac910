// Ranks with a GPU, real or emulated.
#pragma once

#include <array>
#include <functional>
#include <rondo/engine/gpu/memory_pool.hpp>
#include <rondo/gpu_api.hpp>
#include <span>
#include <vector>

#include "gpu_kernels.hpp"
#include "support/call_series.hpp"
#include "support/vendor_calls.hpp"

#if defined(ON_THE_EMULATOR)
#include "support/emulation.hpp"
#endif

namespace test {

using rondo::detail::gpu::memory_kind;

inline const rondo::detail::gpu::runtime& gpu_runtime() { return rondo::detail::gpu::runtime_of<rondo::device::gpu>(); }

// Unlike the vendor's own allocator, the library's puts off freeing while another rank's kernel may be waiting.
inline rondo::detail::gpu::memory_pool& gpu_memory() { return rondo::detail::gpu::memory_pool::of(gpu_runtime()); }

// A rank's device memory and streams. It takes them before the rank joins and keeps them until it has left, since
// allocating and freeing can wait for other ranks' kernels.
class gpu_place {
 public:
  static constexpr std::size_t bytes = 256 << 20;

  explicit gpu_place(int device = 0) : selected_{gpu_runtime(), device} {}

  [[nodiscard]] gpu_stream stream(std::size_t which = 0) const { return streams_.at(which % 2).get(); }

  void finish() const {
    for (const auto& s : streams_) vendor::synchronize(s.get());
  }

  template <class T>
  std::span<T> put(const std::vector<T>& values) {
    std::byte* const first = memory_.get() + used_;
    used_ += rondo::detail::round_up(values.size() * sizeof(T), 256);
    expect(used_ <= bytes, "room for the test's buffers");
    copy(first, values.data(), values.size() * sizeof(T));
    return {reinterpret_cast<T*>(first), values.size()};
  }

  template <class T>
  std::span<T> filled(std::size_t count, T value) {
    return put(std::vector<T>(count, value));
  }

  // It waits for none of the rank's streams.
  template <class T>
  [[nodiscard]] std::vector<T> get(std::span<T> data) const {
    std::vector<T> values(data.size());
    copy(values.data(), data.data(), data.size_bytes());
    return values;
  }

  template <class T>
  [[nodiscard]] bool holds(std::span<T> data, T value) const {
    return get(data) == std::vector<T>(data.size(), value);
  }

  void forget() { used_ = 0; }

 private:
  void copy(void* to, const void* from, std::size_t length) const {
    if (length != 0) vendor::copy(to, from, length, for_copies_.get());
    vendor::synchronize(for_copies_.get());
  }

  rondo::detail::gpu::device_guard selected_;
  rondo::detail::os::mapping memory_ = gpu_memory().allocate(memory_kind::ordinary, bytes, false);
  std::array<owned_stream, 2> streams_{owned_stream{vendor::make_stream()}, owned_stream{vendor::make_stream()}};
  owned_stream for_copies_{vendor::make_stream()};
  std::size_t used_ = 0;
};

// The vendor's own copy may share a queue with another rank's, and must not stand in it behind a call that waits.
template <class T>
void copy_by_kernel(std::span<T> to, std::span<T> from, gpu_stream stream) {
  const rondo::detail::copy_args all{std::as_writable_bytes(to).data(), std::as_bytes(from).data(), to.size_bytes()};
  rondo::detail::gpu::launch_copies(gpu_runtime(), {&all, 1}, 4, stream);
}

// On the emulator `test` runs under the rules of CUDA, and of those releases of ROCm.
inline void for_each_runtime([[maybe_unused]] std::initializer_list<int> rocms, const std::function<void()>& test) {
#if defined(ON_THE_EMULATOR)
  for (const int rocm : rocms) {
    const emulation rules{[&](emulator::settings& s) {
      s.hip = true;
      s.rocm = rocm;
    }};
    test();
  }
  const emulation rules{[](emulator::settings& s) { s.hip = false; }};
#endif
  test();
}

// conformance_test.cpp compiles this once for all files, since it makes every call in every mode.
extern template void call_series::play(rondo::gpu_communicator&, gpu_place&) const;

using gpu_rank = std::function<void(rondo::gpu_communicator&, gpu_place&)>;

// Ranks take the GPUs in turn.
inline void be_gpu_rank(const rondo::job& job, const rondo::options& options, const gpu_rank& body) {
  gpu_place place{job.rank() % std::max(rondo::device::gpu::count(), 1)};
  rondo::gpu_communicator world{job, options};
  body(world, place);
}

inline std::vector<ending> run_gpus(as kind, int size, const rondo::options& options, const gpu_rank& body) {
  return run_job(kind, size, [&](const rondo::job& job) { be_gpu_rank(job, options, body); });
}

inline const rondo::options over_peer_memory{}, through_the_host{.transport = "tcp"};

inline bool says_of_itself(const auto& world, std::string_view words) {
  return world.describe().find(words) != std::string::npos;
}

// `path` is what the communicator must say of itself.
inline void play_on_gpus(as kind, int size, const rondo::options& options, std::string_view path,
                         std::size_t one_in = 1) {
  const call_series calls{size, one_in};
  expect_all(run_gpus(kind, size, options, [&](rondo::gpu_communicator& world, gpu_place& place) {
    expect(says_of_itself(world, path), world.describe());
    calls.play(world, place);
  }));
}

// How much of a `call_series` to leave out. Under a sanitizer each of the emulator's GPU threads is one of the
// system's.
inline std::size_t thinning(std::size_t one_in) {
#if defined(ON_THE_EMULATOR)
  if (emulator::config().os_threads) return 6 * one_in;
#endif
  return one_in;
}

// Makes each call that can read `allocate`d arrays in place, at offsets that differ from rank to rank. In the last one,
// rank 0 passes other memory.
inline void use_allocated_arrays(rondo::gpu_communicator& world, gpu_place& place) {
  constexpr std::size_t share = 40'001;
  const auto rank = static_cast<std::size_t>(world.rank());
  const int size = world.size();
  const std::size_t count = share * static_cast<std::size_t>(size);
  rondo::shared_array<int> first = world.allocate<int>(count + rank);
  rondo::shared_array<int> second = world.allocate<int>(count + (4 * rank));
  const std::span in = std::span{first}.last(count);
  const std::span out = std::span{second}.last(count);
  const auto expected = [&](int factor, int offset) {
    std::vector<int> values(count);
    for (int i = 0; int& value : values) value = (factor * i++) + offset;
    return values;
  };
  const std::span own = place.put(expected(1, world.rank()));
  const int sum_of_ranks = size * (size - 1) / 2;
  auto calls = world.on(place.stream());
  const auto holds = [&](std::span<int> data, const std::vector<int>& values) {
    world.synchronize(place.stream());
    return place.get(data) == values;
  };

  copy_by_kernel(in, own, place.stream());
  calls.allreduce(in, out);
  expect(holds(out, expected(size, sum_of_ranks)), "allreduce");
  calls.broadcast(in, 1);
  expect(holds(in, expected(1, 1)), "broadcast");
  calls.allreduce(in);
  calls.reduce_scatter(in, in.subspan(rank * share, share));
  calls.allgather(in.subspan(rank * share, share), out);
  expect(holds(out, expected(size * size, size * size)), "reduce_scatter and allgather");
  calls.allreduce(rank == 0 ? own : out);
  expect(holds(rank == 0 ? own : out, expected((size * size * (size - 1)) + 1, size * size * (size - 1))),
         "other memory");
}

// The rank has ended `how`, with those words in its message.
inline void expect_ending(const ending& e, std::string_view how, std::initializer_list<std::string_view> words = {}) {
  expect(e.how == how, text("to end with ", how, ", not ", e.how, ": ", e.message));
  for (const std::string_view some : words)
    expect(e.message.find(some) != std::string::npos, text("\"", some, "\" in: ", e.message));
}

}  // namespace test
