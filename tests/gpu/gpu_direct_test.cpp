// GPUDirect: GPU memory that goes straight to a transport. The tests' strict libfabric accepts the emulator's memory.
#include <random>
#include <rondo/engine/gpu/gpudirect/schedule_steps.hpp>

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
  const call_series calls{3};
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    expect_all(run_job(as::processes, 3, [&](const rondo::job& local) {
      hosts.join(local.rank() / 2);
      const strict_controls& strict = load_libfabric_for_gpus();
      rondo::options options = path;
      options.secret = "test";
      be_gpu_rank(rondo::job::at("10.1.0.1:29400", local.rank(), 3), options,
                  [&](rondo::gpu_communicator& world, gpu_place& place) {
                    expect_words(world.describe(), "go straight to the network");
                    calls.play(world, place);
                    expect(strict.device_bytes > 1 << 20);
                  });
    }));
  });
}

TEST_CASE("a blocking call hands over the user's own buffer, and one on a stream does not", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [](const rondo::job& job) {
      const strict_controls& strict = load_libfabric_for_gpus();
      be_gpu_rank(job, {.transport = "ofi"}, [&](rondo::gpu_communicator& world, gpu_place& place) {
        const auto data = place.filled(40'000, world.rank() + 1);
        world.on(place.stream()).allreduce(data);
        place.finish();
        expect(strict.device_bytes == 0);
        world.broadcast(data, 0);
        world.rank() == 1 ? world.send(data, 0) : world.recv(data, 1);
        expect(strict.last_long_send == data.data() && strict.device_bytes == 2 * data.size_bytes());
        world.allreduce(data);
        expect(place.holds(data, 6) && strict.device_bytes == 4 * data.size_bytes());
      });
    }));
  });
}

TEST_CASE("GPUs go through the host if one rank's transport cannot take their memory", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [](const rondo::job& job) {
      const strict_controls& strict = job.rank() == 0 ? load_libfabric_for_gpus() : load_strict_libfabric();
      be_gpu_rank(job, {.transport = "ofi"}, [&](rondo::gpu_communicator& world, gpu_place& place) {
        const auto data = place.filled(40'000, world.rank() + 1);
        world.allreduce(data);
        expect(place.holds(data, 3) && strict.device_bytes == 0 && !says_of_itself(world, "straight"));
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
        world.allreduce(data);
        world.rank() == 0 ? world.send(data, 1) : world.recv(data, 0);
        expect(place.holds(data, 3) && (strict.device_bytes == 0) == (needs_flush || world.rank() == 0));
      });
    }));
  });
}

TEST_CASE("more sources than a kernel takes are folded on the device in the canonical order", "[wide]") {
  namespace detail = rondo::detail;
  const std::size_t ranks = GENERATE(65U, 200U);
  gpu_place place;
  std::mt19937 random{static_cast<unsigned>(ranks)};
  std::vector<std::vector<float>> inputs(ranks, std::vector<float>(37));
  std::vector<detail::operand> sources;
  for (std::vector<float>& input : inputs) {
    for (float& value : input) value = std::uniform_real_distribution<float>{-1e3F, 1e3F}(random);
    sources.push_back({std::as_bytes(place.put(input)).data()});
  }
  const auto out = place.filled(37, 0.0F);
  detail::gpu::gpu_exec_backend backend{gpu_runtime(), {}, 0, place.stream()};
  backend.fold(
      detail::reducers<rondo::device::gpu>::of<float>(rondo::avg),
      {.sources = sources, .out = std::as_writable_bytes(out).data(), .count = 37, .ranks = static_cast<int>(ranks)});
  place.finish();
  std::vector<float> expected(37);
  rondo::fold(inputs, expected, rondo::avg);
  CHECK(place.get(out) == expected);
}

}  // namespace test
