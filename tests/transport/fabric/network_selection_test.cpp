// Which network `automatic` selects on hosts with fake adapters, and the error when a requested one is unavailable.
#include <sys/mman.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>
#include <rondo/config/environment.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/transport/fabric/startup/network_selection.hpp>
#include <rondo/transport/ofi/library.hpp>
#include <rondo/transport/ucx/library.hpp>

#include "support/fabrics.hpp"

namespace test {
namespace {

struct fake_adapter {
  std::string name, driver, state = "4: ACTIVE";
  bool accessible = true;
};

// Fakes an adapter's files. The process must have joined a host, which gives it a mount namespace of its own.
void install(const fake_adapter& adapter) {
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

// Runs a job on two hosts, and passes each rank's `describe()` to `look`.
void join_with(const std::array<fake_adapter, 2>& adapters, const std::function<void(int)>& prepare,
               const std::function<void(const std::string&)>& look) {
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      install(adapters.at(static_cast<std::size_t>(local.rank())));
      if (prepare) prepare(local.rank());
      std::string warnings;
      rondo::options options{.secret = "test", .liveness = 2s};
      options.on_log = [&](rondo::log_level /*level*/, std::string_view line) { warnings += line; };
      rondo::communicator world{rondo::job::at("10.1.0.1:29400", local.rank(), 2), options};
      expect(world.allreduce(1) == 2);
      const bool fell_back = world.describe().find("cannot use ofi") != std::string::npos;
      expect(warnings.starts_with("this job uses TCP") == (fell_back && local.rank() == 0), warnings);
      look(world.describe());
    }));
  });
}

const fake_adapter efa{"efa_0", "efa"}, mellanox{"mlx5_0", "mlx5_core"};

strict_controls& fake_hardware() {
  strict_controls& strict = load_strict_libfabric();
  strict.provider = "verbs";
  ::setenv("FI_NET_IFACE", "wire", 1);
  return strict;
}

}  // namespace

TEST_CASE("automatic loads no library for adapters that are absent, down, hidden, emulated or one host's only",
          "[hosts]") {
  using both = std::array<fake_adapter, 2>;
  const auto twice = [](const fake_adapter& one) { return both{one, one}; };
  for (const auto& [adapters, why] : {std::pair{twice({}), "RDMA adapters here: none"},
                                      {twice({"mlx5_0", "mlx5_core", "1: DOWN"}), "mlx5_0 (no port is active)"},
                                      {twice({"mlx5_0", "mlx5_core", "4: ACTIVE", false}), "device file is missing"},
                                      {twice({"soft0", ""}), "emulated"},
                                      {both{mellanox, {}}, "lacks a network"},
                                      {both{fake_adapter{}, efa}, "RDMA adapters here"}})
    join_with(adapters, nullptr, [words = why](const std::string& description) {
      expect_words(description, "transport: shm+tcp");
      expect_words(description, words);
      expect(!has_loaded("libuc") && !has_loaded("libfabric"));
    });
}

TEST_CASE("automatic takes the first library that drives the hardware on every rank", "[hosts]") {
  const fake_adapter adapter = GENERATE(efa, mellanox);
  join_with(
      {adapter, adapter},
      [](int /*rank*/) {
        rondo::detail::ucx::library::get();
        fake_hardware();
      },
      [&](const std::string& description) {
        expect_words(description, "transport: shm+ofi");
        expect((description.find("ucx") != std::string::npos) == (adapter.name == "mlx5_0"), description);
        if (adapter.name == "mlx5_0") expect_words(description, "cannot use ucx: it would run in software");
      });
}

TEST_CASE("automatic keeps to TCP if one rank's library is software, or if no message gets through", "[hosts]") {
  const bool drops = GENERATE(false, true);
  const auto prepare = [&](int rank) {
    strict_controls& strict = fake_hardware();
    if (rank == 1 && drops) strict.drops_everything = true;
    if (rank == 1 && !drops) strict.provider = nullptr;
  };
  join_with({efa, efa}, prepare, [&](const std::string& description) {
    expect_words(description, "transport: shm+tcp");
    expect_words(description,
                 drops ? "cannot use ofi: a test message did not reach rank 1" : "it would run in software");
  });
}

TEST_CASE("EFA is left to register buffers, so that it keeps its cache, and its rate reaches the cost model",
          "[hosts]") {
  static const strict_controls* controls = nullptr;
  const auto prepare = [](int rank) {
    strict_controls& strict = fake_hardware();
    strict.provider = "efa";
    strict.registers_by_itself = true;
    strict.bits_per_second = (rank == 0 ? 400 : 200) * std::size_t{1'000'000'000};
    controls = &strict;
  };
  join_with({efa, efa}, prepare, [](const std::string& description) {
    expect_words(description, "with efa on wire, at 200 Gbit/s");
    expect(controls->sends != 0 && controls->registrations == 0);
  });
}

TEST_CASE("psm3 and opx get a key that is the job's own, and cxi's refusal says what to try", "[hosts]") {
  const char* const provider = GENERATE("psm3", "opx");
  on_hosts(1, "10.1.0.", [&](const network& /*hosts*/) {
    const shared<std::array<std::array<char, 32>, 4>> keys;
    for (const std::size_t first : {0U, 2U})
      expect_all(run_job(as::processes, 2, [&](const rondo::job& job) {
        strict_controls& strict = load_strict_libfabric();
        strict.provider = provider;
        const rondo::communicator world{job, {.transport = "ofi"}};
        expect(strict.job_key.size() == (provider[0] == 'p' ? 16 : 32) && !rondo::detail::read_variable("FI_OPX_UUID"));
        // This psm3 has no RDMA adapter under it, so it is not tested or priced as hardware.
        expect((world.describe().find("Gbit/s") == std::string::npos) == (provider[0] == 'p'), world.describe());
        strict.job_key.copy(keys->at(first + static_cast<std::size_t>(job.rank())).data(), 32);
      }));
    expect((*keys)[0] == (*keys)[1] && (*keys)[2] == (*keys)[3] && (*keys)[0] != (*keys)[2]);

    strict_controls& strict = load_strict_libfabric();
    strict.provider = "cxi";
    strict.domain_error = -ENOSYS;
    expect_words(run_world(as::threads, 2, {.transport = "ofi"}, [](auto& /*world*/) {})[0].message, "job_vni");
  });
}

TEST_CASE("a RONDO_INTERFACE that names only adapters keeps TCP to their own interfaces", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    namespace os = rondo::detail::os;
    install(mellanox);
    const std::vector<os::interface> all{{.name = "eth0", .ip = {}}, {.name = "ib0", .ip = {}}};
    const auto choose = [&](const char* rules) { return os::choose_interfaces(all, {"RONDO_INTERFACE", rules}); };
    expect_words(error_from([&] { choose("mlx5_0"); }).what(), "the RDMA adapter mlx5_0 (it has no IP address");
    std::filesystem::create_directories("/sys/class/infiniband/mlx5_0/device/net/ib0");
    for (const auto& [rules, name] : {std::pair{"mlx5_0", "ib0"}, {"mlx5*", "ib0"}, {"mlx5_0,eth0", "eth0"}})
      expect(choose(rules).size() == 1 && choose(rules)[0].name == name, rules);
    expect_words(error_from([&] { choose("mlx5_0,^ib0"); }).what(), "no interface matches");
  });
}

TEST_CASE("a warning that UCX repeats is printed once", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const int log = ::memfd_create("log", 0);
    const variable devices{"UCX_NET_DEVICES", "lo,nonesuch"};
    expect_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) {
      expect(::dup2(log, STDERR_FILENO) == STDERR_FILENO);
      expect_all(run_world(as::threads, 3, {.transport = "ucx"}, [](auto& /*world*/) {}));
    }));
    const std::string printed = rondo::detail::os::read_file(text("/proc/self/fd/", log));
    expect(printed.find("nonesuch") != std::string::npos && printed.find("nonesuch") == printed.rfind("nonesuch"),
           printed);
  });
}

TEST_CASE("demanding a network that is absent says what was found, on every rank", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const auto demand = [](const char* transport, const char* name, std::string_view words) {
      const auto endings = run_job(as::processes, 3, [&](const rondo::job& job) {
        if (job.rank() == 1 && name != nullptr) ::setenv(name, "nonesuch", 1);
        if (job.rank() == 1 && name == nullptr) rondo::detail::find_network(transport).make = nullptr;
        const rondo::communicator world{job, {.transport = transport}};
      });
      expect_all(endings, "transport");
      expect(endings[0].ranks == std::vector{1}, endings[0].message);
      expect_words(endings[0].message, words);
    };
    demand("ucx", "UCX_TLS", "with UCX_TLS=\"nonesuch\"");
    demand("shm+ofi", "FI_PROVIDER", "with FI_PROVIDER=\"nonesuch\"; here it offers ");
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

TEST_CASE("automatic prefers the libfabric that the program has loaded", "[hosts]") {
  join_with(
      {mellanox, mellanox}, [](int /*rank*/) { fake_hardware(); },
      [](const std::string& description) {
        expect_words(description, "shm+ofi");
        expect(!has_loaded("libucp"));
      });
}

TEST_CASE("a later library never displaces the patch of munmap that an earlier one's cache relies on", "[footprint]") {
  const std::string first = GENERATE("ucx", "ofi");
  require_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) {
    if (first == "ofi") rondo::detail::ofi::library::get();
    const bool caches = rondo::detail::ucx::library::get().may_cache_registrations();
    expect(caches == (first == "ucx") && rondo::detail::munmap_code{}.is_patched() == caches);
    expect(!rondo::detail::read_variable("UCX_MEM_EVENTS"));
    expect(rondo::detail::read_variable("FI_MR_CACHE_MONITOR").value_or("memhooks") != "memhooks");
  }));
}

TEST_CASE("UCX is told to forget each buffer once another library has displaced its patch of munmap", "[footprint]") {
  require_all(run_job(as::processes, 1, [](const rondo::job& /*job*/) {
    namespace os = rondo::detail::os;
    char* const code = os::library{"libc.so.6"}.find<char>("munmap");
    const std::string unpatched{code, 16};
    rondo::detail::ucx::cache_guard guard{rondo::detail::ucx::library::get()};
    static std::array<char, 100> buffer;
    static std::atomic<int> forgotten = 0;
    const ucm_event_callback_t count = [](ucm_event_type_t, ucm_event_t* event, void*) {
      forgotten += event->vm_unmapped.address == buffer.data() ? 1 : 0;
    };
    const auto listen = os::library{"libucp.so.0"}.find<decltype(ucm_set_event_handler)>("ucm_set_event_handler");
    expect(listen(UCM_EVENT_VM_UNMAPPED, 0, count, nullptr) == UCS_OK);
    guard.before_use(buffer.data(), buffer.size());
    expect(forgotten == 0);

    const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
    char* const first = code - (reinterpret_cast<std::uintptr_t>(code) % page);
    expect(::mprotect(first, 2 * page, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    unpatched.copy(code, unpatched.size());
    __builtin___clear_cache(code, code + unpatched.size());
    guard.before_use(buffer.data(), buffer.size());
    expect(forgotten == 1);
  }));
}

}  // namespace test
