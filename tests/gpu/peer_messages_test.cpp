// Sends and receives over peer memory.
#include <barrier>

#include "support/gpu.hpp"

namespace test {
namespace {

// Longer than a sender's ring for eager messages, and than all of a receiver's slots.
constexpr std::size_t long_message = 2'400'001;

std::vector<int> numbered(std::size_t count, int first) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace

TEST_CASE("ranks that all send first do not deadlock, whatever the length") {
  for (const int size : {2, 3})
    expect_all(run_gpus(as::threads, size, {.timeout = 30s}, [&](rondo::gpu_communicator& world, gpu_place& place) {
      const int next = (world.rank() + 1) % size;
      const int previous = (world.rank() + size - 1) % size;
      for (const std::size_t count : {std::size_t{0}, std::size_t{1000}, long_message})
        for (const std::string_view way : {"blocking", "one stream", "two streams"}) {
          const auto out = place.put(numbered(count, world.rank()));
          const auto in = place.filled(count, -1);
          expect(world.plan().send(out, next).ends_with("over peer memory\n"));
          if (way == "blocking") {
            world.send(out, next);
            world.recv(in, previous);
          } else {
            world.on(place.stream(0)).send(out, next);
            world.on(place.stream(way == "one stream" ? 0 : 1)).recv(in, previous);
          }
          for (const std::size_t stream : {0U, 1U}) world.synchronize(place.stream(stream));
          expect(place.get(in) == numbered(count, previous), text(count, " elements, ", way));
          place.forget();
        }
    }));
}

TEST_CASE("messages over peer memory match by tag, in order, when the eager ring is full") {
  constexpr int messages = 12;
  expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    std::vector<std::span<int>> buffers;
    std::vector<rondo::request> pending;
    for (int i = 0; i < messages; ++i) buffers.push_back(place.filled(150'000, world.rank() == 0 ? i : -1));
    for (int i = 0; i < messages && world.rank() == 0; ++i)
      pending.push_back(world.async().send(buffers[static_cast<std::size_t>(i)], 1, i % 3));
    world.barrier();
    for (const int tag : {2, 0, 1})
      for (int i = tag; i < messages && world.rank() == 1; i += 3)
        world.recv(buffers[static_cast<std::size_t>(i)], 0, tag);
    for (const rondo::request& each : pending) each.wait();
    for (int i = 0; const std::span<int> data : buffers) expect(place.holds(data, i++));
  }));
}

TEST_CASE("a long sendrecv in place swaps the buffers, also with the rank itself") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    expect_all(run_gpus(as::threads, 2, path, [](rondo::gpu_communicator& world, gpu_place& place) {
      const int other = 1 - world.rank();
      const auto data = place.put(numbered(long_message, world.rank()));
      world.on(place.stream()).sendrecv(data, other, data, other);
      world.synchronize(place.stream());
      world.sendrecv(data, world.rank(), data, world.rank());
      expect(place.get(data) == numbered(long_message, other));
    }));
}

TEST_CASE("a rank receives what it has sent itself, and is told at once if it has not") {
  for (const ending& e : run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
         const auto in = place.filled(long_message, 0);
         world.send(place.filled(long_message, 7), world.rank());
         world.recv(in, world.rank());
         expect(place.holds(in, 7));
         world.barrier();
         world.rank() == 0 ? world.recv(in, 0) : await_failure(world);
       }))
    expect_ending(e, "mismatch", {"from itself that it has not sent"});
}

TEST_CASE("a message on one stream does not wait for a collective on another") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    expect_all(run_gpus(as::threads, 2, path, [](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(5, 1);
      const auto note = place.filled(1000, world.rank());
      if (world.rank() == 0) {
        world.on(place.stream(0)).allreduce(data);
        world.on(place.stream(1)).send(note, 1);
      } else {
        world.recv(note, 0);
        world.allreduce(data);
      }
      world.synchronize(place.stream(0));
      expect(place.holds(note, 0) && place.holds(data, 2));
    }));
}

TEST_CASE("a batch's messages advance while its collectives wait") {
  expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, 1);
    const std::array notes{place.filled(long_message, world.rank()), place.filled(long_message, world.rank())};
    if (world.rank() == 0) {
      auto batch = world.on(place.stream()).batch();
      batch.recv(notes[0], 1);
      batch.send(notes[1], 1);
      batch.allreduce(data);
      batch.run();
    } else {
      world.send(notes[0], 0);
      world.allreduce(data);
      world.recv(notes[1], 0);
    }
    world.synchronize(place.stream());
    expect(place.holds(notes[0], 1) && place.holds(notes[1], 0) && place.holds(data, 2));
  }));
}

TEST_CASE("a message of another length over peer memory is a mismatch") {
  for (const ending& e : run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
         world.rank() == 0 ? world.send(place.filled(5, 1), 1) : world.on(place.stream()).recv(place.filled(6, 1), 0);
         await_failure(world);
       }))
    expect_ending(e, "mismatch", {"sent 5 int32", "recv of 6 int32"});
}

TEST_CASE("a receive on a stream names the rank that does not send") {
  for (const ending& e : run_gpus(as::threads, 2, {.log = "off"}, [](rondo::gpu_communicator& world, gpu_place& place) {
         if (world.rank() == 0) world.within(300ms).on(place.stream()).recv(place.filled(5, 1), 1);
         await_failure(world);
       }))
    expect_ending(e, "timeout", {"rank 1 (", "has not made the matching send"});
}

TEST_CASE("an eager message outlives its sender's communicator", "[processes]") {
  const shared<std::atomic<bool>> left;
  expect_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    be_gpu_rank(job, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(1000, world.rank());
      if (world.rank() == 1) return world.on(place.stream()).send(data, 0);
      wait_until([&] { return left->load(); });
      world.recv(data, 1);
      expect(place.holds(data, 1));
    });
    *left = true;
  }));
}

TEST_CASE("messages on a ninth stream are refused while eight are busy") {
  expect_all(run_gpus(as::threads, 1, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(9, 0);
    const auto one = place.filled(1, 1);
    std::vector<owned_stream> streams;
    while (streams.size() < 9) streams.emplace_back(vendor::make_stream());
    const auto receive = [&](std::size_t i) { world.on(streams[i].get()).recv(data.subspan(i, 1), 0); };
    for (std::size_t i = 0; i < 8; ++i) receive(i);
    expect(mentions(error_from([&] { receive(8); }), "at most 8 streams"));
    for (std::size_t i = 0; i < 9; ++i) world.send(one, 0);
    world.synchronize(streams[0].get());
    receive(8);
    for (const owned_stream& each : streams) world.synchronize(each.get());
    expect(place.holds(data, 1));
  }));
}

}  // namespace test
