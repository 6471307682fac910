// Sends and receives over peer memory.
#include <optional>
#include <thread>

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

// Keeps the stream busy while `action` runs, with a receive from the rank itself.
void while_stream_is_busy(rondo::gpu_communicator& world, gpu_place& place, const std::function<void()>& action) {
  const auto word = place.filled(2, 0);
  world.on(place.stream()).recv(word.first(1), world.rank());
  action();
  world.send(word.last(1), world.rank());
  world.synchronize(place.stream());
}

}  // namespace

TEST_CASE("ranks that all send first do not deadlock, whatever the length") {
  for (const int size : {2, 3})
    expect_all(run_gpus(as::threads, size, {.timeout = 30s}, [&](rondo::gpu_communicator& world, gpu_place& place) {
      const int next = (world.rank() + 1) % size;
      const int previous = (world.rank() + size - 1) % size;
      for (const std::size_t count : {std::size_t{0}, std::size_t{1000}, long_message})
        for (const std::string_view way : {"blocking", "async", "one stream", "two streams"}) {
          const auto out = place.put(numbered(count, world.rank()));
          const auto in = place.filled(count, -1);
          expect(world.plan().send(out, next).ends_with("over peer memory\n"));
          if (way == "blocking") {
            world.send(out, next);
            world.recv(in, previous);
          } else if (way == "async") {
            world.async().send(out, next).wait();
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
    buffers.reserve(messages);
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

TEST_CASE("more exchanges in place than there are slots for do not deadlock") {
  constexpr int size = 5;
  expect_all(run_gpus(as::threads, size, {.timeout = 30s}, [](rondo::gpu_communicator& world, gpu_place& place) {
    std::vector<std::pair<int, std::span<int>>> buffers;  // with their peers
    auto batch = world.async().batch();
    for (int distance = 1; distance < size; ++distance) {
      const int peer = (world.rank() + distance) % size;
      const auto data = place.filled(long_message / 2, world.rank());
      buffers.emplace_back(peer, data);
      batch.sendrecv(data, peer, data, peer);
    }
    world.barrier();
    batch.run().wait();
    for (const auto& [peer, data] : buffers) expect(place.holds(data, peer));
  }));
}

TEST_CASE("a message that follows a graph on its stream is matched after the graph's") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    for (const int capturing : {1, 0})
      expect_all(run_gpus(as::threads, 2, path, [&](rondo::gpu_communicator& world, gpu_place& place) {
        const bool sends = world.rank() == 0;
        const std::array own{place.filled(100, sends ? 7 : 0), place.filled(100, sends ? 8 : 0)};
        const auto pass = [&](std::span<int> note) {
          if (sends) return world.on(place.stream()).send(note, 1);
          world.on(place.stream()).recv(note, 0);
        };
        std::optional<graph> first;
        if (world.rank() == capturing) first.emplace(place.stream(), [&] { pass(own[0]); });
        if (first) first->prepare();
        world.barrier();
        while_stream_is_busy(world, place, [&] {
          first ? first->launch(place.stream()) : pass(own[0]);
          pass(own[1]);
        });
        expect(place.holds(own[0], 7) && place.holds(own[1], 8));
        world.barrier();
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

TEST_CASE("an eager message outlives its sender's communicator, however late its receive", "[processes]") {
  for (const rondo::options& path : {over_peer_memory, through_the_host}) {
    const shared<std::atomic<bool>> left;
    expect_all(run_job(as::processes, 2, [&](const rondo::job& job) {
      be_gpu_rank(job, path, [&](rondo::gpu_communicator& world, gpu_place& place) {
        const auto data = place.filled(1000, world.rank());
        if (world.rank() == 1) return world.on(place.stream()).send(data, 0);
        wait_until([&] { return left->load(); });
        while_stream_is_busy(world, place, [&] {
          world.on(place.stream()).recv(data, 1);
          std::this_thread::sleep_for(1s);  // for several probes of the peer
        });
        expect(place.holds(data, 1));
      });
      *left = true;
    }));
  }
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
