// What is particular to UCX and libfabric. The tests tagged [all_transports] run on them too.
#include <poll.h>

#include <barrier>
#include <csignal>
#include <numeric>
#include <rondo/ofi.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/ucx.hpp>

#include "support/fabrics.hpp"

namespace test {
namespace {

void reduce_short_and_long(auto& world) {
  for (const std::size_t count : {3U, 900'001U}) {
    std::vector<int> data(count, world.rank());
    world.allreduce(data);
    expect(data == std::vector(count, world.size() * (world.size() - 1) / 2));
  }
}

template <class Transport>
void join_as(const rondo::job& job, std::string_view name, std::string_view remark) {
  rondo::basic_communicator<Transport> world{job, {.secret = "test"}};
  expect_words(world.describe(), text("transport: ", name, ","));
  expect_words(world.describe(), remark);
  reduce_short_and_long(world);
}

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> all;
  for (int number = 1; number < 32; ++number) {
    struct sigaction now{};
    ::sigaction(number, nullptr, &now);
    all.push_back(now.sa_handler);
  }
  return all;
}

// A library that completes nothing by itself.
struct slow_endpoint final : rondo::detail::fabric_endpoint {
  using request = rondo::detail::fabric_request;
  using buffer = rondo::detail::tagged_buffer;

  [[nodiscard]] std::string address() const override { return {}; }
  peer_handle connect(std::string_view /*to*/) override { return 0; }
  std::byte* alloc_registered(std::size_t bytes) override { return kept.emplace_back(bytes).data(); }
  bool send_packet(peer_handle /*to*/, rondo::detail::outgoing_packet& packet) override {
    begin(packet.request);
    sent.push_back(&packet.request);
    return true;
  }
  bool send(peer_handle /*to*/, const buffer& /*what*/, request& /*each*/) override { return false; }
  bool receive(const buffer& /*into*/, request& /*each*/) override { return false; }
  void cancel_receive(request& /*each*/) override {}
  bool poll() override { return false; }
  bool arm(rondo::detail::os::poll_set& /*set*/) override { return false; }
  [[nodiscard]] rondo::detail::fabric_path path_to(peer_handle /*peer*/) const override { return {}; }
  bool supports_memory(const buffer& /*sample*/) override { return false; }
  using fabric_endpoint::end;

  std::vector<std::vector<std::byte>> kept;
  std::vector<request*> sent;
};

// The first time that a wait would sleep on this transport's descriptors, it has the peer send, and sleeps on those
// alone. Nothing else polls the library meanwhile, because the caller holds the transport's lock.
struct waking_transport : rondo::transport::automatic {
  using automatic::automatic;

  bool watch(std::vector<pollfd>& set) {
    const bool covers_everything = automatic::watch(set);
    if (!covers_everything || peer_may_send == nullptr) return covers_everything;
    expect(!set.empty());
    if (progress() || ::poll(set.data(), set.size(), 0) != 0) return false;  // by earlier traffic
    *std::exchange(peer_may_send, nullptr) = true;
    expect(::poll(set.data(), set.size(), 30'000) > 0, "that the message wakes this rank");
    return true;
  }

  static inline std::atomic<bool>* peer_may_send = nullptr;
};

}  // namespace

TEST_CASE("several packets are in flight, and those of a peer that has said goodbye are not lost") {
  using namespace rondo::detail;
  using status = rondo::transport::transfer::status;
  struct final : packet_handler {
    void on_packet(const packet_header& /*header*/, std::span<const std::byte> /*payload*/) override {}
  } nobody;
  packet_channel channel{std::make_unique<slow_endpoint>(), 2, 4096, nobody};
  auto& library = dynamic_cast<slow_endpoint&>(channel.endpoint());
  std::vector<packet_link*> busy;
  packet_link link{channel, 0, "peer", busy};
  std::array<rondo::transport::transfer, 10> items;
  for (rondo::transport::transfer& each : items) link.send({}, {}, &each);
  CHECK(library.sent.size() == 8);
  library.end(*library.sent[0], nullptr);
  CHECK(link.advance());
  CHECK((library.sent.size() == 9 && items[0].state == status::done && items[1].state == status::pending));
  link.peer_said_goodbye = true;
  link.fail("it has left");
  CHECK((items[8].state == status::done && items[9].state == status::lost));
}

TEST_CASE("a long message in a collective costs one packet, and a short one is one packet", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const strict_controls& strict = load_strict_libfabric();
    std::barrier all{3};
    expect_all(run_world(as::threads, 3, {.transport = "ofi"}, [&](rondo::communicator& world) {
      // Only control packets are short enough to be injected, and no message here has more than one fragment.
      const auto count = [&](std::size_t elements, auto call) {
        std::vector<int> in(3 * elements);
        std::vector<int> out(3 * elements);
        call(in, out);  // which makes the connections
        all.arrive_and_wait();
        const std::pair before{strict.injected.load(), strict.sends.load()};
        all.arrive_and_wait();
        for (int turn = 0; turn < 10; ++turn) call(in, out);
        all.arrive_and_wait();
        const std::pair cost{strict.injected - before.first, strict.sends - before.second};
        all.arrive_and_wait();
        return cost;
      };
      const auto alltoall = [&](auto& in, auto& out) { world.alltoall(in, out); };
      expect(count(20'000, alltoall) == std::pair<std::uint64_t, std::uint64_t>{60, 60});
      expect(count(16'384, alltoall) == std::pair<std::uint64_t, std::uint64_t>{0, 60});
      const auto [control, payloads] = count(7'000, [&](auto& in, auto& /*out*/) { world.broadcast(in, 0); });
      expect(control <= payloads && payloads >= 20, text(control, " packets for ", payloads, " messages"));
    }));
  });
}

TEST_CASE("a wait sleeps on the library's descriptors, and a short or a long message wakes it", "[hosts]") {
  const variable demand{"RONDO_TRANSPORT", GENERATE("ucx", "ofi")};
  const variable over_tcp{"FI_PROVIDER", "tcp;ofi_rxm"};
  const variable few_buffers{"FI_OFI_RXM_MSG_RX_SIZE", "128"};
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const shared<std::array<std::atomic<bool>, 2>> may_send;
    expect_all(run_job(as::processes, 2, [&](const rondo::job& job) {
      rondo::basic_communicator<waking_transport> world{job};
      reduce_short_and_long(world);
      for (std::size_t turn = 0; turn < 2; ++turn) {
        std::vector<int> data(turn == 0 ? 1 : 100'000, world.rank());
        if (world.rank() == 0) waking_transport::peer_may_send = &may_send->at(turn);
        if (world.rank() == 1) wait_until([&] { return may_send->at(turn).load(); });
        world.broadcast(data, 1);
        expect(data.back() == 1);
      }
    }));
  });
}

TEST_CASE("an input that cannot be registered is sent from a copy", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    strict_controls& strict = load_strict_libfabric();
    std::vector<int> input(200'000);
    std::iota(input.begin(), input.end(), 0);
    strict.unregistrable = &input[100'000];
    expect_all(run_world(as::threads, 2, {.transport = "ofi"}, [&](rondo::communicator& world) {
      std::vector<int> output(input.size());
      world.allreduce(std::as_const(input), output, rondo::max);
      expect(output == input);
    }));
  });
}

TEST_CASE("few such copies are registered at once, however many messages are in flight", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [](const rondo::job& job) {
      strict_controls& strict = load_strict_libfabric();
      rondo::communicator world{job, {.transport = "ofi"}};
      const std::vector input(50'000, 7);
      const auto exchange = [&] {
        std::vector outputs(12, std::vector<int>(input.size()));
        std::vector<rondo::request> requests;
        requests.reserve(outputs.size());
        strict.holds_long_sends = true;
        for (std::vector<int>& output : outputs)
          requests.push_back(job.rank() == 0 ? world.async().send(input, 1) : world.async().recv(output, 0));
        for (int turn = 0; turn < 10; ++turn) world.barrier();
        strict.holds_long_sends = false;
        for (const rondo::request& each : requests) each.wait();
        expect(job.rank() == 0 || outputs == std::vector(outputs.size(), input));
        return strict.registrations.load();
      };
      const std::uint64_t without_copies = exchange();
      strict.unregistrable = input.data();
      const std::uint64_t copies = exchange() - without_copies;
      expect(job.rank() == 1 || (copies >= 1 && copies <= 4), text(copies, " copies"));
    }));
  });
}

TEST_CASE("a long message that the library never moves is an error that points to the limit on locked memory",
          "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    load_strict_libfabric().holds_long_sends = true;
    const auto endings =
        run_world(as::threads, 2, {.transport = "ofi", .liveness = 1s}, reduce_short_and_long<rondo::communicator>);
    expect_all(endings, "transport");
    expect_words(endings[0].message, "ulimit -l");
  });
}

TEST_CASE("UCX and libfabric work as template arguments, alone and in a hybrid", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    expect_all(run_job(as::processes, 3, [&](const rondo::job& local) {
      using namespace rondo::transport;
      hosts.join(local.rank() / 2);
      const auto job = rondo::job::at("10.1.0.1:29400", local.rank(), 3);
      const variable over_tcp{"UCX_TLS", "tcp"};
      join_as<ucx>(job, "ucx", "tcp/wire");
      join_as<hybrid<ucx>>(job, "shm+ucx", "ucx: UCX 1.");
      join_as<ofi>(job, "ofi", " on wire");
      join_as<hybrid<ofi>>(job, "shm+ofi", "ofi: libfabric ");
    }));
  });
}

TEST_CASE("a library is loaded only when it is chosen, and keeps no signal handler", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const auto before = signal_handlers();
    const auto run = [&](const char* transport) {
      expect_all(run_world(as::threads, 2, {.transport = transport}, [&](rondo::communicator& world) {
        reduce_short_and_long(world);
        world.barrier();
        expect(signal_handlers() == before, transport);
      }));
    };
    run("automatic");
    expect(!has_loaded("libuc") && !has_loaded("libfabric"));
    const variable no_backtrace{"UCX_HANDLE_ERRORS", "none"};
    run("ucx");
    expect(has_loaded("libucp") && !has_loaded("libfabric"));
    const variable over_tcp{"FI_PROVIDER", "tcp"};
    run("ofi");
    expect(has_loaded("libfabric"));
  });
}

TEST_CASE("short messages are injected, and long ones leave the user's buffer and no registration", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const strict_controls& strict = load_strict_libfabric();
    expect_all(run_world(as::threads, 2, {.transport = "ofi"}, [&](rondo::communicator& world) {
      expect(world.allreduce(1) == 2 && strict.injected >= 2 && strict.endpoints == 2);
      world.barrier();
      for (int turn = 0; turn < 20; ++turn) {
        rondo::communicator part = world.split(0);
        constexpr std::size_t bytes = 150'000;
        const rondo::detail::os::mapping memory = rondo::detail::os::map_private(bytes);
        part.broadcast(std::span{memory.get(), bytes}, 0);
        if (world.rank() == 0) expect(strict.last_long_send == memory.get());
      }
      // Each communicator has reused the same bulk endpoint, and only the bounce buffers are still registered.
      expect(strict.endpoints == 4 && strict.registrations <= 6, text(strict.registrations.load()));
      world.barrier();
    }));
    expect(strict.endpoints == 0 && strict.registrations == 0);
  });
}

TEST_CASE("a second bulk endpoint, for a communicator with long messages at the same time, closes when idle",
          "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [](const rondo::job& job) {
      strict_controls& strict = load_strict_libfabric();
      rondo::communicator world{job, {.transport = "ofi"}};
      rondo::communicator other = world.split(0);
      std::array data{std::vector<int>(100'000), std::vector<int>(100'000)};
      const auto start = [&](rondo::communicator& on, std::vector<int>& some) {
        return job.rank() == 0 ? on.async().send(some, 1) : on.async().recv(some, 0);
      };
      strict.holds_long_sends = true;
      const std::array both{start(world, data[0]), start(other, data[1])};
      wait_until([&] { return strict.endpoints == 3; });
      world.barrier();
      strict.holds_long_sends = false;
      wait_until([&] { return strict.endpoints == 2; });
      reduce_short_and_long(other);
    }));
  });
}

TEST_CASE("a bulk endpoint that cannot be opened fails only the communicator that needs it", "[hosts]") {
  const int short_of_descriptors = GENERATE(0, 1);
  on_hosts(1, "10.1.0.", [&](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [&](const rondo::job& job) {
      strict_controls& strict = load_strict_libfabric();
      rondo::communicator world{job, {.transport = "ofi"}};
      rondo::communicator other = world.split(0);
      std::array data{std::vector(100'000, job.rank()), std::vector(100'000, job.rank())};
      strict.holds_long_sends = true;
      const rondo::request healthy = job.rank() == 0 ? world.async().send(data[0], 1) : world.async().recv(data[0], 0);
      wait_until([&] { return strict.endpoints == 2; });
      if (job.rank() == short_of_descriptors) strict.domain_error = -EMFILE;
      world.barrier();
      const rondo::error problem = error_from([&] { other.broadcast(data[1], 0); });
      expect(problem.code() == errc::transport, problem.what());
      expect_words(problem.what(), "Too many open files");
      world.barrier();
      strict.holds_long_sends = false;
      healthy.wait();
      expect(data[0] == std::vector(100'000, 0));
    }));
  });
}

TEST_CASE("a message that is lost with its sender's bulk endpoint is an error, not a hang", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 3, [](const rondo::job& job) {
      strict_controls& strict = load_strict_libfabric();
      rondo::communicator world{job, {.transport = "ofi"}};
      rondo::communicator earlier = world.split(job.rank() == 2 ? rondo::no_color : 0);
      rondo::communicator failing = world.split(job.rank() == 1 ? rondo::no_color : 0);
      std::vector<char> one_fragment(100'003);
      if (job.rank() == 1) {
        const rondo::error problem = error_from([&] { earlier.recv(one_fragment, 0); });
        expect(problem.code() == errc::transport, problem.what());
        expect_words(problem.what(), "another communicator");
      } else {
        if (job.rank() == 0) {
          strict.loses_long_sends = true;
          earlier.send(one_fragment, 1);
          strict.breaks_long_sends = true;
        }
        expect_words(error_from([&] { failing.broadcast(one_fragment, 0); }).what(), "Remote I/O error");
      }
      world.barrier();
    }));
  });
}

TEST_CASE("an entry in libfabric's error queue fails every rank, with its cause", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    strict_controls& strict = load_strict_libfabric();
    strict.breaks_long_sends = true;
    const auto completions =
        run_world(as::threads, 3, {.transport = "ofi"}, reduce_short_and_long<rondo::communicator>);
    expect_all(completions, "transport");
    expect_words(completions[2].message, "Remote I/O error");
    expect(strict.endpoints == 0 && strict.registrations == 0);
  });
}

TEST_CASE("a peer that the library cannot reach is an error, not a hang", "[hosts]") {
  const std::string transport = GENERATE("ucx", "ofi");
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    // The libraries are told to use interfaces that lead nowhere.
    for (const int host : {0, 1}) {
      hosts.ip(host, "link add island type bridge");
      hosts.ip(host, "link set island up");
      hosts.ip(host, text("address add 10.2.0.", host + 1, "/24 dev island"));
    }
    for (const auto& [name, value] :
         {std::pair{"UCX_TLS", "tcp"}, {"UCX_NET_DEVICES", "lo"}, {"FI_PROVIDER", "net"}, {"FI_NET_IFACE", "island"}})
      ::setenv(name, value, 1);
    const auto completions =
        run_across(hosts, {0, 1}, {.transport = transport, .liveness = 1s}, reduce_short_and_long<rondo::communicator>);
    expect_all(completions, "transport");
    expect_words(completions[0].message, "Check the network");
  });
}

}  // namespace test
