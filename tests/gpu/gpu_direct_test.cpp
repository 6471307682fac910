// GPUDirect: GPU memory that goes straight to a transport. The tests' strict libfabric accepts the emulator's memory.
#include "emulator.hpp"
#include "support/fabrics.hpp"
#include "support/gpu.hpp"

namespace test {
namespace {

strict_controls& load_libfabric_for_gpus() {
  strict_controls& strict = load_strict_libfabric();
  strict.device_view = emulator::seen_by_driver;
  return strict;
}

}  // namespace

TEST_CASE("GPUs whose transport takes their memory get the oracle's bits, blocking or not", "[hosts][wide_hosts]") {
  const rondo::options path = GENERATE(rondo::options{.transport = "shm+ofi"},
                                       rondo::options{.transport = "ofi", .algorithm = "halving_doubling,chain"},
                                       rondo::options{.transport = "shm+ofi", .algorithm = "direct,scatter_allgather"});
  const call_series calls{3, 2};
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    expect_all(run_job(as::processes, 3, [&](const rondo::job& local) {
      hosts.join(local.rank() / 2);
      const strict_controls& strict = load_libfabric_for_gpus();
      rondo::options options = path;
      options.secret = "test";
      be_gpu_rank(rondo::job::at("10.1.0.1:29400", local.rank(), 3), options,
                  [&](rondo::gpu_communicator& world, gpu_place& place) {
                    expect_words(world.describe(), "straight to the network");
                    calls.play(world, place);
                    expect(strict.device_bytes > 1 << 20);
                  });
    }));
  });
}

// A GPU that does not order an adapter's writes for a running kernel receives through the host on a stream.
TEST_CASE("collectives go straight to the network on a stream, and messages from the user's own buffer", "[hosts]") {
  const bool ordered = GENERATE(true, false);
  const emulation machine{[&](emulator::settings& s) {
    s.hip = false;
    s.orders_rdma_writes = ordered;
  }};
  on_hosts(1, "10.1.0.", [&](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [&](const rondo::job& job) {
      strict_controls& strict = load_libfabric_for_gpus();
      be_gpu_rank(job, {.transport = "ofi"}, [&](rondo::gpu_communicator& world, gpu_place& place) {
        const auto data = place.filled(40'000, world.rank() + 1);
        const auto moved_directly = [&] {
          world.synchronize(place.stream());
          const std::size_t bytes = strict.device_bytes;
          strict.device_bytes = 0;
          return bytes / data.size_bytes();
        };
        world.on(place.stream()).allreduce(data);
        expect(moved_directly() == (ordered ? 2 : 1) && emulator::background_calls() == 0);
        world.rank() == 1 ? world.send(data, 0) : world.recv(data, 1);
        expect(moved_directly() == 1 && (world.rank() == 0 || strict.last_long_send == data.data()));
        world.rank() == 1 ? world.on(place.stream()).send(data, 0) : world.on(place.stream()).recv(data, 1);
        expect(moved_directly() == (ordered || world.rank() == 1 ? 1 : 0) && place.holds(data, 3));
      });
    }));
  });
}

TEST_CASE("a rank whose transport cannot take GPU memory goes through the host by itself", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [](const rondo::job& job) {
      const strict_controls& strict = job.rank() == 0 ? load_libfabric_for_gpus() : load_strict_libfabric();
      be_gpu_rank(job, {.transport = "ofi"}, [&](rondo::gpu_communicator& world, gpu_place& place) {
        const auto data = place.filled(40'000, world.rank() + 1);
        world.allreduce(data);
        const bool direct = job.rank() == 0;
        expect(place.holds(data, 3) && (strict.device_bytes != 0) == direct &&
               says_of_itself(world, "straight") == direct);
      });
    }));
  });
}

TEST_CASE("a buffer that the transport cannot register, or a GPU that needs a flush, goes through the host",
          "[hosts]") {
  const bool needs_flush = GENERATE(false, true);
  const emulation machine{[&](emulator::settings& s) {
    s.hip = true;
    s.architecture = needs_flush ? "gfx908" : "gfx90a";
  }};
  on_hosts(1, "10.1.0.", [&](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [&](const rondo::job& job) {
      strict_controls& strict = load_libfabric_for_gpus();
      be_gpu_rank(job, {.transport = "ofi"}, [&](rondo::gpu_communicator& world, gpu_place& place) {
        const auto data = place.filled(40'000, world.rank() + 1);
        if (!needs_flush && world.rank() == 0) strict.unregistrable = &data.back();
        world.rank() == 0 ? world.send(data, 1) : world.recv(data, 0);
        expect(place.holds(data, 1) && (strict.device_bytes == 0) == (needs_flush || world.rank() == 0));
      });
    }));
  });
}

}  // namespace test
