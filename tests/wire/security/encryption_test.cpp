// What the wire shows, what someone on the path can do, and life without OpenSSL. No test loads OpenSSL in the process
// that runs the tests, since its forks would then have it too.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <linux/if_ether.h>

#include <fstream>
#include <list>
#include <random>
#include <rondo/os/socket.hpp>
#include <set>

#include "support/file_store.hpp"
#include "support/hosts.hpp"
#include "support/programs.hpp"

namespace test {
namespace {

namespace os = rondo::detail::os;

// Records the packets of the calling thread's host, until `read` is called.
class capture {
 public:
  capture() { os::suggest_option(socket_, SOL_SOCKET, SO_RCVBUF, 4 << 20); }

  void read() {
    std::string packet(1 << 16, '\0');
    for (std::size_t length = 0; (length = os::receive_some(socket_, packet.data(), packet.size()).value_or(0)) != 0;) {
      if (packet[0] != 0x45 || packet[9] != IPPROTO_TCP || packet[12] != 10) continue;  // TCP between the hosts
      const std::size_t headers = 20 + (4 * static_cast<std::size_t>(static_cast<std::uint8_t>(packet[32]) >> 4));
      if (length == headers) continue;
      payloads.append(packet, headers, length - headers);
      if (flows_.insert(packet.substr(12, 12)).second) first_bytes.insert(packet.substr(headers, 2));
    }
  }

  std::string payloads;
  std::set<std::string> first_bytes;  // of each direction of each connection

 private:
  os::descriptor socket_ = os::descriptor::checked(
      "capture", [] { return ::socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, htons(ETH_P_ALL)); });
  std::set<std::string> flows_;
};

// Relays the connections to one port of 10.1.0.1 on to the same port of another host, and tampers with what they bring.
class tampering_relay {
 public:
  tampering_relay(const char* target, int port)
      : target_{address(target, port)}, listener_{os::listen_at(address("10.1.0.1", port)).socket} {}

  void run_once() {
    if (os::descriptor client = os::accept(listener_)) relays_.push_back({std::move(client), dial_target(), ""});
    relays_.remove_if([&](relay& r) { return !pass(r.server, r.client, nullptr) || !pass(r.client, r.server, &r); });
  }

  int flipped = 0, repeated = 0, replayed = 0;

 private:
  struct relay {
    os::descriptor client, server;
    std::string recorded;
  };

  static os::address address(const char* ip, int port) {
    return os::address::parse(ip).value_or(os::address{}).at(port);
  }
  [[nodiscard]] os::descriptor dial_target() const { return os::start_connecting(target_).socket; }

  static bool send_all(const os::descriptor& to, std::string_view bytes) {
    for (int stalls = 0; !bytes.empty() && stalls < 100;) {
      const os::io_result sent = os::send_some(to, bytes.data(), bytes.size());
      if (!sent) return false;
      stalls += *sent == 0 ? 1 : 0;
      os::wait(to, POLLOUT, 10ms);
      bytes.remove_prefix(*sent);
    }
    return bytes.empty();
  }

  bool pass(const os::descriptor& from, const os::descriptor& to, relay* tampered) {
    std::string bytes(20'000, '\0');
    const os::io_result got = os::receive_some(from, bytes.data(), bytes.size());
    bytes.resize(got.value_or(0));
    if (tampered != nullptr && !bytes.empty()) tamper(*tampered, bytes);
    return got && send_all(to, bytes);
  }

  void tamper(relay& r, std::string& bytes) {
    r.recorded += bytes;
    if (r.recorded.size() < 50'000) return;
    const auto what = random_() % 12;
    if (what == 0) {
      bytes[random_() % bytes.size()] ^= 1;
      ++flipped;
    } else if (what == 1) {
      bytes += bytes;
      ++repeated;
    } else if (what == 2) {
      replay_ = dial_target();
      send_all(replay_, std::string_view{r.recorded}.substr(0, 50'000));
      ++replayed;
    }
  }

  os::address target_;
  os::descriptor listener_, replay_;
  std::list<relay> relays_;
  std::mt19937 random_{1};  // NOLINT(*-random-generator-seed,cert-*)
};

// For the calling process and its children.
void hide_openssl(const network& hosts, int host) {
  hosts.run(host,
            "for file in $(ldconfig -p | awk '/libssl.so.3 / { print $NF }'); do mount --bind /dev/null $file; done");
}

}  // namespace

TEST_CASE("a capture shows only TLS, with no payload, key or address table, unless encryption is turned off",
          "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    for (const bool encrypted : {true, false}) {
      hosts.join(0);
      capture wire;
      const std::string id = rondo::job::make_id();
      expect_all(run_job(as::processes, 3, [&](const rondo::job& local) {
        hosts.join(local.rank() % 2);
        const rondo::options options{.secret = "the secret", .security = encrypted ? "" : "authenticated"};
        for (const rondo::job& job :
             {rondo::job::from_id(id, local.rank(), 3), rondo::job::at("10.1.0.1:29400", local.rank(), 3)}) {
          rondo::communicator world{job, options};
          std::string payload = "the payload";
          world.broadcast(payload, 0);
          world.barrier();
          if (world.rank() == 0) world.abort("the reason");
          error_from([&] { await_failure(world); });
        }
      }));
      wire.read();
      for (const char* const words : {"the payload", "the reason", "automatic"})
        expect((wire.payloads.find(words) == std::string::npos) == encrypted, words);
      for (const std::string& key : {std::string{"the secret"}, rondo::detail::from_hex(id.substr(16, 64))})
        expect(!key.empty() && wire.payloads.find(key) == std::string::npos);
      expect((wire.first_bytes == std::set<std::string>{"\x16\x03"}) == encrypted);
    }
  });
}

TEST_CASE("bytes that are altered, repeated or replayed on the way never become data, and fail no call", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    for (const int host : {1, 2})  // so that there is no way round the relays
      hosts.filter(host, "ip saddr != 10.1.0.1 tcp dport { 7000, 7001 } drop");
    const shared<std::atomic<bool>> enough;
    const shared<std::atomic<int>> finished;
    expect_all(run_job(as::processes, 3, [&](const rondo::job& local) {
      hosts.join((local.rank() + 1) % 3);
      if (local.rank() == 2) {
        std::array relays{tampering_relay{"10.1.0.2", 7000}, tampering_relay{"10.1.0.3", 7001}};
        const auto limit = std::chrono::steady_clock::now() + 100s;
        for (; *finished != 2; std::this_thread::yield()) {
          for (tampering_relay& relay : relays) {
            relay.run_once();
            if (std::min({relay.flipped, relay.repeated, relay.replayed}) >= 3) *enough = true;
          }
          expect(std::chrono::steady_clock::now() < limit);
        }
        return;
      }
      const std::shared_ptr<void> at_end{nullptr, [&](void* /*nothing*/) { ++*finished; }};
      rondo::communicator world{rondo::job::at("10.1.0.2:29400", local.rank(), 2),
                                {.ports = text(7000 + local.rank()), .advertise = "10.1.0.1", .secret = "test"}};
      sum_until(world, *enough, 30'000);
      world.close();
    }));
  });
}

TEST_CASE("the system's limit on the version of TLS does not keep a job from starting", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const scratch_directory folder;
    const std::string file = text(folder.path, "/openssl.cnf");
    std::ofstream{file} << "openssl_conf=a\n[a]\nssl_conf=b\n[b]\nsystem_default=c\n[c]\nMaxProtocol=TLSv1.2\n";
    const variable configuration{"OPENSSL_CONF", file};
    expect_all(run_across(hosts, {0, 1}, {.timeout = 5s}, [](rondo::communicator& world) { world.barrier(); }));
  });
}

TEST_CASE("without OpenSSL one host needs nothing, and several are told the package and the option", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    hide_openssl(hosts, 0);
    const scratch_directory home_folder;
    const variable home{"HOME", home_folder.path};
    const auto join = [&](int second_host, bool by_store, const rondo::options& options) {
      const file_store store;
      return run_job(as::processes, 2, [&](const rondo::job& local) {
        hosts.join(local.rank() * second_host);
        const rondo::job job =
            by_store ? store.job(local.rank(), 2) : rondo::job::at("10.1.0.1:29400", local.rank(), 2);
        expect(rondo::communicator{job, options}.allreduce(1) == 2);
      });
    };
    for (const bool by_store : {false, true}) {
      for (const char* const transport : {"shm", "tcp"}) expect_all(join(0, by_store, {.transport = transport}));
      expect_all(join(1, by_store, {.secret = "test", .security = "authenticated"}));
      const ending refused = join(1, by_store, {.timeout = by_store ? 20s : 1s, .log = "off"})[1];
      for (const char* const words : {"libssl3", "RONDO_SECURITY=authenticated"})
        expect(refused.how == "bootstrap" && refused.message.find(words) != std::string::npos, refused.message);
    }
  });
}

TEST_CASE("a rank that calls exit says goodbye over TLS, also if the program has used OpenSSL first", "[hosts]") {
  const bool used_first = GENERATE(false, true);
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    const std::vector<program_result> results = run_programs(2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      if (used_first) {
        void* const start = ::dlsym(::dlopen("libssl.so.3", RTLD_NOW), "OPENSSL_init_ssl");
        expect(start != nullptr && reinterpret_cast<int (*)(std::uint64_t, void*)>(start)(0, nullptr) == 1);
      }
      rondo::communicator world{rondo::job::at("10.1.0.1:29400", local.rank(), 2), {.secret = "test"}};
      world.barrier();
      if (world.rank() == 1) std::exit(0);
      const rondo::error left = error_from([&] { world.barrier(); });
      expect(mentions(left, "left after call 1"), left.what());
    });
    expect(results[0].status == 0 && results[1].status == 0, all_errors(results));
  });
}

}  // namespace test
