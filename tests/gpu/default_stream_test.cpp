// Blocking and async calls follow the default stream, as a plain copy does.
#include <atomic>

#include "support/gpu.hpp"

namespace test {
namespace {

void plain_copy(void* to, const void* from, std::size_t bytes) {
  vendor::check(GPU_API(Memcpy)(to, from, bytes, GPU_API(MemcpyDefault)), "copy");
}

// The ways to copy `source` to `data` that return before the copy has landed.
std::vector<std::function<void()>> late_writes(std::span<int> data, std::span<int> source,
                                               const std::vector<int>& on_host) {
  const auto behind_delay = [=](gpu_stream stream) {
    delay(stream);
    vendor::copy(data.data(), source.data(), data.size_bytes(), stream);
  };
  return {[=, &on_host] { plain_copy(data.data(), on_host.data(), data.size_bytes()); },
          [=] { behind_delay(gpu_stream{}); }, [=] { behind_delay(GPU_API(StreamPerThread)); }};
}

}  // namespace

TEST_CASE("a blocking or async collective reduces what a copy on the default stream has just written") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    expect_all(run_gpus(as::threads, 2, path, [](rondo::gpu_communicator& world, gpu_place& place) {
      const std::vector fresh(10'000, 7);
      const auto source = place.put(fresh);
      const auto data = place.filled(fresh.size(), 0);
      const std::vector<std::function<void()>> calls{[&] { world.allreduce(data); },
                                                     [&] { world.async().allreduce(data).wait(); },
                                                     [&] {
                                                       auto batch = world.batch();
                                                       batch.allreduce(data.first(5));
                                                       batch.allreduce(data.subspan(5));
                                                       batch.run();
                                                     }};
      for (const auto& write : late_writes(data, source, fresh))
        for (const auto& call : calls) {
          write();
          call();
          expect(place.holds(data, 14));
        }
    }));
}

TEST_CASE("a send reads, and a receive overwrites, what a copy on the default stream has just written") {
  expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const std::vector fresh(10'000, 7);
    const auto source = place.put(fresh);
    const auto data = place.filled(fresh.size(), 0);
    const auto other = place.filled(fresh.size(), 9);
    for (const auto& write : late_writes(data, source, fresh))
      for (const bool blocks : {true, false}) {
        if (world.rank() == 1) {
          world.recv(data, 0);
          expect(place.holds(data, 7));
          world.send(other, 0);
          continue;
        }
        write();
        if (blocks) {
          world.send(data, 1);
        } else {
          world.async().send(data, 1).wait();
        }
        write();
        if (blocks) {
          world.recv(data, 1);
        } else {
          world.async().recv(data, 1).wait();
        }
        vendor::synchronize(gpu_stream{});
        expect(place.holds(data, 9));
      }
  }));
}

TEST_CASE("the default stream goes on beside an async call that waits for its peer") {
  std::atomic<bool> copied = false;
  expect_all(run_gpus(as::threads, 2, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, 1);
    const auto loss = place.filled(1, 3);
    if (world.rank() == 1) wait_until([&] { return copied.load(); });
    const rondo::request pending = world.async().allreduce(data);
    int seen = 0;
    plain_copy(&seen, loss.data(), sizeof seen);
    copied = true;
    pending.wait();
    expect(seen == 3 && place.holds(data, 2));
  }));
}

}  // namespace test
