// Which GPUs use each other's memory, what the user is told when they do not, and when that memory is freed.
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <rondo/os/host.hpp>
#include <set>

#include "support/gpu.hpp"

namespace test {
namespace {

struct outcome {
  std::string description, warnings;
};

// Runs a job of two GPUs that makes a communicator and splits it twice, and returns what it reported. Its sums must be
// right on any path.
outcome try_two_gpus(as kind, const std::function<void(emulator::settings&)>& machine, rondo::options options = {}) {
  const emulation changed{machine};
  const shared<std::array<std::array<char, 2048>, 3>> notes;  // each rank's warnings, and the description
  expect_all(run_job(kind, 2, [&](const rondo::job& job) {
    std::string warnings;
    rondo::options own = options;
    own.on_log = [&](rondo::log_level /*level*/, std::string_view line) { warnings += text("warning: ", line, "\n"); };
    be_gpu_rank(job, own, [&](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(5, 1);
      world.allreduce(data);
      for (const int key : {1, -1}) world.split(0, key * world.rank()).allreduce(data);
      expect(place.holds(data, 8));
      if (job.rank() == 0) world.describe().copy(notes->back().data(), 2047);
    });
    warnings.copy(notes->at(static_cast<std::size_t>(job.rank())).data(), 2047);
  }));
  return {notes->back().data(), text(notes->at(0).data(), notes->at(1).data())};
}

void expect_peer_memory(const outcome& seen) {
  CHECK_THAT(seen.description, says("over peer memory"));
  CHECK(seen.warnings.empty());
}

void expect_one_warning(const outcome& seen, const std::string& reason, const std::string& remedy) {
  CHECK_THAT(seen.description, says("through the host, because") && says(reason));
  CHECK_THAT(seen.warnings, says(reason) && says(remedy));
  CHECK(seen.warnings.rfind("warning: ") == 0);
}

}  // namespace

TEST_CASE("AMD GPUs that would need an HDP flush go through the host") {
  const std::string architecture = GENERATE("gfx908", "gfx1100", "gfx1201", "gfx90a", "gfx942", "gfx950");
  const bool xgmi = GENERATE(true, false);
  CAPTURE(architecture, xgmi);
  const auto machine = [&](emulator::settings& s) {
    s.hip = true;
    s.architecture = architecture;
    s.direct_links = xgmi;
  };
  const outcome seen = try_two_gpus(as::threads, machine, {.algorithm = "two_shot"});
  if (xgmi || architecture == "gfx90a" || architecture == "gfx942" || architecture == "gfx950") {
    expect_peer_memory(seen);
  } else {
    expect_one_warning(seen, "host data path", "xGMI");
  }
}

TEST_CASE("a handle that does not open is told once, with the vendor's reason and the remedy", "[processes]") {
  expect_one_warning(try_two_gpus(as::processes, [](emulator::settings& s) { s.opens_handles = false; }),
                     "cannot open an IPC handle: invalid argument", "--gpus-per-task");
}

TEST_CASE("processes ask for peer access before they write, and only CUDA tries a hidden GPU", "[processes]") {
  const bool hip = GENERATE(false, true);
  const auto on_vendor = [&](bool emulator::settings::* field, bool value) {
    return try_two_gpus(as::processes, [&](emulator::settings& s) {
      s.hip = hip;
      s.*field = value;
    });
  };
  expect_one_warning(on_vendor(&emulator::settings::peer_access, false), "no peer access", "ACS");
  const outcome hidden = on_vendor(&emulator::settings::hides_peers, true);
  if (hip) {
    expect_one_warning(hidden, "hidden from this process", "--gpus-per-node");
  } else {
    expect_peer_memory(hidden);
  }
}

TEST_CASE("GPUs whose writes to each other are dropped go through the host") {
  const emulation broken{[](emulator::settings& s) { s.peer_writes = false; }};
  std::string warning;
  const rondo::options options{.on_log = [&](rondo::log_level /*level*/, std::string_view line) { warning = line; }};
  expect_all(run_gpus(as::threads, 2, options, [](rondo::gpu_communicator& world, gpu_place& place) {
    expect(says_of_itself(world, "through the host, because rank 0 gets no data from"), world.describe());
    const auto data = place.filled(5, 1);
    world.allreduce(data);
    expect(place.holds(data, 2));
  }));
  CHECK_THAT(warning, says("IOMMU"));
}

TEST_CASE("PCIe across processor sockets carries peer writes only on demand") {
  const auto two_sockets = [](bool nvlink) {
    return [=](emulator::settings& s) {
      s.one_socket = false;
      s.direct_links = nvlink;
    };
  };
  expect_one_warning(try_two_gpus(as::threads, two_sockets(false)), "across processor sockets", "RONDO_ALGORITHM");
  expect_peer_memory(try_two_gpus(as::threads, two_sockets(false), {.algorithm = "two_shot"}));
  expect_peer_memory(try_two_gpus(as::threads, two_sockets(true)));
  expect_peer_memory(try_two_gpus(as::threads, [](emulator::settings& s) { s.direct_links = false; }));
}

TEST_CASE("a PCI device's socket is that of its first processor") {
  namespace os = rondo::detail::os;
  const std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("rondo-" + rondo::detail::hex(os::random_bytes(8)));
  for (const auto& [path, contents] : {std::pair{"bus/pci/devices/0000:af:00.0/local_cpulist", "24-47,72-95\n"},
                                       std::pair{"devices/system/cpu/cpu24/topology/physical_package_id", "1\n"}}) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream{root / path} << contents;
  }
  CHECK(os::socket_of_pci_device("0000:AF:00.0", root.string()) == 1);
  CHECK(os::socket_of_pci_device("0000:3B:00.0", root.string()) == -1);
  std::filesystem::remove_all(root);
}

TEST_CASE("a host path that was asked for is no cause for a warning, and a display's watchdog is") {
  CHECK(try_two_gpus(as::threads, [](emulator::settings& /*s*/) {}, through_the_host).warnings.empty());
  CHECK_THAT(try_two_gpus(as::threads, [](emulator::settings& s) { s.drives_display = true; }).warnings,
             says("GPU 1 drives a display"));
}

// The emulator ends a process that frees what another has open.
TEST_CASE("a peer buffer is freed after its peers have closed it, and not before", "[processes]") {
  expect_all(run_gpus(as::processes, 2, {}, [](rondo::gpu_communicator& world, gpu_place& /*place*/) {
    const std::size_t before = emulator::allocations();
    world.split(0).close();
    expect(emulator::allocations() == before);

    auto part = std::make_unique<rondo::gpu_communicator>(world.split(0));
    if (world.rank() == 0) part.reset();
    world.barrier();
    expect(world.rank() == 1 || emulator::allocations() == before + 1);
    world.barrier();
    part.reset();
    world.barrier();
    std::ignore = world.allocate<int>(1);
    expect(emulator::allocations() == before);
  }));
}

TEST_CASE("a thread rank's allocations do not hold up the peer-write test of another part of a split", "[wide]") {
  expect_all(run_gpus(as::threads, 6, {}, [](rondo::gpu_communicator& world, gpu_place& /*place*/) {
    std::vector<rondo::gpu_communicator> parts;
    while (parts.size() < 12) {
      parts.push_back(world.split(world.rank() / 2));
      expect(says_of_itself(parts.back(), "over peer memory"), parts.back().describe());
    }
  }));
}

TEST_CASE("the blocks of a scatter begin on all links at once") {
  std::mutex lock;
  std::map<unsigned, int> first_target;  // of each block of device 0
  const emulation mesh{[&](emulator::settings& s) {
    s.devices = 4;
    s.on_access = [&](const emulator::position& writer, const void* address, std::size_t /*bytes*/, bool writes) {
      const int owner = emulator::home_of(address);
      if (!writes || owner == writer.device) return;
      const std::scoped_lock guard{lock};
      if (writer.device == 0 && writer.blocks > 1 && writer.thread == 0) first_target.emplace(writer.block, owner);
    };
  }};
  expect_all(run_gpus(as::threads, 4, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    world.allreduce(place.filled(100'000, 1));
  }));
  std::set<int> links;
  for (const auto& [block, owner] : first_target) links.insert(owner);
  CHECK(links == std::set{1, 2, 3});
}

TEST_CASE("a host's GPUs form islands where not all may write to each other", "[wide]") {
  const emulation two_hives{[](emulator::settings& s) {
    s.devices = 5;
    s.island = 3;
  }};
  play_on_gpus(as::threads, 5, {.log = "off"},
               "over peer memory in 2 islands, and between them through the host, because rank 0", 2);
}

TEST_CASE("a call on arrays from allocate writes no payload to a peer, on one island or two", "[wide]") {
  std::atomic<std::size_t> written = 0;
  std::atomic<std::size_t> read = 0;
  const emulation machine{[&, island = GENERATE(4, 2)](emulator::settings& s) {
    s.devices = 4;
    s.island = island;
    s.on_access = [&](const emulator::position& by, const void* address, std::size_t bytes, bool writes) {
      if (const int owner = emulator::home_of(address); owner >= 0 && owner != by.device)
        (writes ? written : read) += bytes;
    };
  }};
  constexpr std::size_t bytes = 1 << 20;
  expect_all(run_gpus(as::threads, 4, {.log = "off"}, [](rondo::gpu_communicator& world, gpu_place& /*place*/) {
    rondo::shared_array<float> data = world.allocate<float>(bytes / sizeof(float));
    expect(world.plan().allreduce(data).starts_with("peer memory: zero-copy"));
    world.allreduce(data);
  }));
  const auto members = static_cast<std::size_t>(emulator::config().island);
  CHECK(written < bytes / 100);
  CHECK(read == bytes * 4 * 2 * (members - 1) / members);
}

// Rank 0 fails while it waits for rank 1 to finish reading, and its program at once writes the array.
TEST_CASE("a rank that reads a failed rank's array in place fails too", "[wide]") {
  std::atomic<bool> is_armed = false;
  std::atomic<bool> is_reading = false;
  std::atomic<bool> overwritten = false;
  const emulation slow_reader{[&](emulator::settings& s) {
    s.on_access = [&](const emulator::position& by, const void* address, std::size_t /*bytes*/, bool writes) {
      if (!is_armed || writes || by.device != 1 || emulator::home_of(address) != 0) return;
      is_reading = true;
      wait_until([&] { return overwritten.load(); });
    };
  }};
  for (const ending& e : run_gpus(as::threads, 2, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
         rondo::shared_array<int> data = world.allocate<int>(40'000);
         const auto later = place.filled(data.size(), 9);
         is_armed = true;
         world.on(place.stream()).broadcast(data, 0);
         if (world.rank() == 1) {
           std::ignore = error_from([&] { await_failure(world); });
           place.finish();
           expect(world.last_call() == 1, "that the broadcast does not count as finished");
           return world.check();
         }
         wait_until([&] { return is_reading.load(); });
         world.abort("enough");
         std::ignore = error_from([&] { world.check(); });
         copy_by_kernel(std::span{data}, later, place.stream());
         place.finish();
         overwritten = true;
         world.check();
       }))
    expect_ending(e, "aborted");
}

TEST_CASE("GPUs of two vendors form an island each, and get the oracle's bits", "[processes]") {
  const call_series calls{4, thinning(4)};
  expect_all(run_job(as::processes, 4, [&](const rondo::job& job) {
    const emulation rules{[&](emulator::settings& s) {
      s.devices = 4;
      s.hip = job.rank() >= 2;
    }};
    vendor::name = job.rank() >= 2 ? "second" : "first";
    be_gpu_rank(job, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
      expect(says_of_itself(world, "in 2 islands") && says_of_itself(world, "another vendor's"), world.describe());
      calls.play(world, place);
    });
  }));
}

}  // namespace test
