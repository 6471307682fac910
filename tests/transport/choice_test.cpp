// Which network `automatic` takes, on hosts with made-up adapters, and what it says of one that is demanded in vain.
#include <sys/mount.h>

#include <filesystem>

#include "support/fabrics.hpp"

namespace test {
namespace {

struct made_up {
  std::string name, driver, state = "4: ACTIVE";
  bool accessible = true;
};

// For a process that has joined a host, and so has mounts of its own.
void install(const made_up& adapter) {
  namespace fs = std::filesystem;

  expect(::mount("tmpfs", "/sys/class", "tmpfs", 0, nullptr) == 0 &&
         ::mount("tmpfs", "/dev", "tmpfs", 0, nullptr) == 0);
  fs::create_directory("/dev/shm");
  if (adapter.name.empty()) return;
  const fs::path home = "/sys/class/infiniband/" + adapter.name;
  fs::create_directories(home / "ports/1");
  fs::create_directories(home / "device");
  std::ofstream{home / "ports/1/state"} << adapter.state;
  if (!adapter.driver.empty()) fs::create_symlink("../../drivers/" + adapter.driver, home / "device/driver");
  if (adapter.accessible) fs::create_directories("/dev/infiniband/uverbs0");
}

// Two hosts join, and `look` gets what each one says of itself.
void join_with(const std::array<made_up, 2>& adapters, const std::function<void(int)>& prepare,
               const std::function<void(const std::string&)>& look) {
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      install(adapters.at(static_cast<std::size_t>(local.rank())));
      if (prepare) prepare(local.rank());
      rondo::communicator world{rondo::job::at("10.1.0.1:29400", local.rank(), 2), {.secret = "test", .liveness = 2s}};
      expect(world.allreduce(1) == 2);
      look(world.describe());
    }));
  });
}

const made_up efa{"efa_0", "efa"}, mellanox{"mlx5_0", "mlx5_core"};

strict_controls& play_hardware() {
  strict_controls& strict = load_strict_libfabric();
  strict.provider = "verbs";
  ::setenv("FI_NET_IFACE", "wire", 1);
  return strict;
}

}  // namespace

TEST_CASE("automatic loads no library for adapters that are absent, down, hidden, emulated or one host's only",
          "[hosts]") {
  using both = std::array<made_up, 2>;
  const auto twice = [](const made_up& one) { return both{one, one}; };
  for (const auto& [adapters, why] : {std::pair{twice({}), "RDMA adapters here: none"},
                                      {twice({"mlx5_0", "mlx5_core", "1: DOWN"}), "mlx5_0 (no port is active)"},
                                      {twice({"mlx5_0", "mlx5_core", "4: ACTIVE", false}), "device file is missing"},
                                      {twice({"soft0", ""}), "emulated"},
                                      {both{mellanox, {}}, "lacks a network"},
                                      {both{made_up{}, efa}, "RDMA adapters here"}})
    join_with(adapters, nullptr, [words = why](const std::string& description) {
      expect_words(description, "transport: shm+tcp");
      expect_words(description, words);
      expect(!has_loaded("libuc") && !has_loaded("libfabric"));
    });
}

TEST_CASE("automatic takes the first library that drives the hardware on every rank", "[hosts]") {
  const made_up adapter = GENERATE(efa, mellanox);
  join_with(
      {adapter, adapter}, [](int /*rank*/) { play_hardware(); },
      [&](const std::string& description) {
        expect_words(description, "transport: shm+ofi");
        expect(has_loaded("libucp") == (adapter.name == "mlx5_0"));
        if (adapter.name == "mlx5_0") expect_words(description, "cannot use ucx: it would run in software");
      });
}

TEST_CASE("automatic keeps to TCP if one rank's library is software, or if no message gets through", "[hosts]") {
  const bool drops = GENERATE(false, true);
  const auto prepare = [&](int rank) {
    strict_controls& strict = play_hardware();
    if (rank == 1)
      drops ? static_cast<void>(strict.drops_everything = true) : static_cast<void>(strict.provider = nullptr);
  };
  join_with({efa, efa}, prepare, [&](const std::string& description) {
    expect_words(description, "transport: shm+tcp");
    expect_words(description, drops ? "nothing came from rank 1" : "it would run in software");
  });
}

TEST_CASE("demanding a network that is absent says what was found, on every rank", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const auto demand = [](const char* transport, const char* name, std::string_view words) {
      const auto endings = run_job(as::processes, 3, [&](const rondo::job& job) {
        if (job.rank() == 1 && name != nullptr) ::setenv(name, "nonesuch", 1);
        if (job.rank() == 1 && name == nullptr) rondo::detail::network_named(transport).make = nullptr;
        const rondo::communicator world{job, {.transport = transport}};
      });
      expect_all(endings, "transport");
      expect(endings[0].ranks == std::vector{1}, endings[0].message);
      expect_words(endings[0].message, words);
    };
    demand("ucx", "UCX_TLS", "with UCX_TLS=\"nonesuch\"");
    demand("shm+ofi", "FI_PROVIDER", "with FI_PROVIDER=\"nonesuch\"; it was built with ");
    {
      const variable shared_memory{"FI_PROVIDER", "shm"};
      expect_all(run_job(as::processes, 1, [](const rondo::job& /*job*/) {
        expect_words(run_world(as::threads, 2, {.transport = "ofi"}, [](auto& /*world*/) {})[1].message,
                     "threads of one process");
      }));
    }
    demand("ofi", nullptr, "this program has only shm, tcp, ucx\nInclude <rondo/ofi.hpp>");
  });
}

}  // namespace test
