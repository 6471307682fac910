// Who may join a job that has been given no secret.
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <rondo/launch/job_identity.hpp>
#include <rondo/wire/connect/dialer.hpp>
#include <rondo/wire/peer_table.hpp>

#include "support/file_store.hpp"
#include "support/hosts.hpp"
#include "support/programs.hpp"
#include "support/reserved_port.hpp"

namespace test {
namespace {

namespace wire = rondo::detail::wire;
namespace os = rondo::detail::os;

// One rank on each of two hosts, each with its home.
std::vector<ending> join_from_homes(const network& hosts, const std::array<std::string, 2>& homes,
                                    const rondo::options& options = {.timeout = 1s, .log = "off"}) {
  return run_job(as::processes, 2, [&](const rondo::job& local) {
    hosts.join(local.rank());
    const variable home{"HOME", homes.at(static_cast<std::size_t>(local.rank()))};
    expect(rondo::communicator{rondo::job::at("10.1.0.1:29400", local.rank(), 2), options}.allreduce(1) == 2);
  });
}

void expect_to_say(const ending& e, std::string_view words) {
  expect(e.message.find(words) != std::string::npos, e.message);
}

// The ranks' peer infos, as anyone who reads the store can get them.
std::vector<std::string> peer_infos_in(const file_store& store, int size) {
  std::vector<std::string> infos;
  for (int rank = 0; rank < size; ++rank) {
    const std::string entry = rondo::detail::from_hex(store.get(text("rondo/card/", rank)).value_or(""));
    wire::reader in{entry};
    in.number();
    rondo::detail::job_identity::read(in);
    infos.push_back(in.bytes());
  }
  return infos;
}

// Tries to connect to rank 0 as rank 1, with all that the store shows.
bool gets_in_with(const std::vector<std::string>& infos, const std::string& shared_key) {
  const wire::peer_table table{infos, 1, shared_key};
  wire::dialer dialer{{.routes = wire::routes_to(table[0].contact, os::network_identity(), os::list_interfaces()),
                       .acceptor = table[0].acceptor_id(),
                       .key = {wire::purpose::memory, 0, 12345}},
                      table.self()};
  bool connected = false;
  wait_until([&] {
    connected = static_cast<bool>(dialer.advance());
    return connected || dialer.rejected();
  });
  return connected;
}

}  // namespace

TEST_CASE("a shared home gives hosts a key, and hosts that share none are told how to mend that", "[hosts]") {
  const std::array<scratch_directory, 2> homes;
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    for (const char* const security : {"encrypted", "authenticated"})
      expect_all(join_from_homes(hosts, {homes[0].path, homes[0].path}, {.security = security}));
    struct stat key{};
    expect(::stat((homes[0].path + "/.rondo/key").c_str(), &key) == 0 && (key.st_mode & 0777) == 0600);
    expect(entries_in((homes[0].path + "/.rondo").c_str()) == 1);

    for (const char* const security : {"encrypted", "authenticated"}) {
      const std::vector<ending> apart =
          join_from_homes(hosts, {homes[0].path, homes[1].path}, {.timeout = 1s, .log = "off", .security = security});
      expect_all(apart, "bootstrap");
      expect_to_say(apart[0], "another credential");
      expect_to_say(apart[1], "the same RONDO_SECRET");
    }
    expect_all(join_from_homes(hosts, {homes[0].path, homes[1].path}, {.security = "open"}));
  });
}

TEST_CASE("a key file that others can read, or that cannot be made, is refused by name", "[hosts]") {
  const std::array<scratch_directory, 2> homes;
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    expect_to_say(join_from_homes(hosts, {homes[0].path, "/dev/null"})[1], "/dev/null/.rondo/key cannot be made");
    hosts.run(0, text("cd ", homes[1].path, " && mkdir .rondo && echo key >.rondo/key && chmod 644 .rondo/key"));
    expect_to_say(join_from_homes(hosts, {homes[0].path, homes[1].path})[1], "chmod 600");
  });
}

TEST_CASE("all ranks must ask for the same security", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const file_store store;
    for (const bool by_store : {false, true})
      for (const ending& e : run_job(as::processes, 2, [&](const rondo::job& local) {
             hosts.join(local.rank());
             const rondo::communicator world{
                 by_store ? store.job(local.rank(), 2) : rondo::job::at("10.1.0.1:29400", local.rank(), 2),
                 {.secret = "test",
                  .timeout = by_store ? 20s : 1s,
                  .log = "off",
                  .security = local.rank() == 0 ? "encrypted" : "open"}};
           }))
        expect_to_say(e, by_store ? "disagree on the security" : "RONDO_SECURITY");
  });
}

TEST_CASE("on one host the same user needs no key file, and another user is kept out", "[hosts]") {
  const reserved_port port;
  const file_store store;
  const variable home{"HOME", "/dev/null"};
  const milestone stranger_done;
  const bool can_change_user = ::geteuid() == 0;
  require_all(run_job(as::processes, 3, [&](const rondo::job& local) {
    const rondo::job job = rondo::job::at(port.address.to_string(), std::min(local.rank(), 1), 2);
    if (local.rank() == 2) {
      const std::shared_ptr<void> at_end{nullptr, [&](void* /*nothing*/) { stranger_done.reach(); }};
      if (!can_change_user) return;
      expect(::setuid(1001) == 0);
      const rondo::error refusal = error_from([&] { const rondo::communicator world{job, {.job_name = "ours"}}; });
      return expect(mentions(refusal, "another user (uid 0, not 1001)"), refusal.what());
    }
    if (local.rank() == 1) stranger_done.await();
    for (const char* const transport : {"shm", "tcp"})
      for (const rondo::job& each : {job, store.job(local.rank(), 2)})
        expect(rondo::communicator{each, {.transport = transport, .job_name = "ours"}}.allreduce(1) == 2);
  }));
}

TEST_CASE("a store needs no shared home, and reading it after start-up lets nobody in", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    const variable home{"HOME", "/dev/null"};
    for (const std::string_view security : {"encrypted", "authenticated", "open"}) {
      const file_store store;
      const milestone joined;
      const milestone tried;
      expect_all(run_job(as::processes, 3, [&](const rondo::job& local) {
        hosts.join(local.rank());
        if (local.rank() == 2) {
          joined.await(2);
          const std::shared_ptr<void> at_end{nullptr, [&](void* /*nothing*/) { tried.reach(); }};
          const std::vector<std::string> infos = peer_infos_in(store, 2);
          expect(gets_in_with(infos, "") == (security == "open"), security);
          return expect(!gets_in_with(infos, wire::hmac("private", wire::pack_list(infos))));
        }
        rondo::communicator world{store.job(local.rank(), 2), {.security = std::string{security}}};
        joined.reach();
        tried.await();
        expect(world.allreduce(1) == 2);
      }));
    }
  });
}

}  // namespace test
