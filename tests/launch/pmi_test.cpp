// The PMI-1 client against a server that reads as Slurm's does.
#include <sys/socket.h>
#include <unistd.h>

#include <rondo/launch/clients/pmi_client.hpp>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("no PMI command follows an init that a slow launcher has not read yet", "[processes]") {
  require_all(run_job(as::processes, 1, [](const rondo::job& /*job*/) {
    std::array<int, 2> ends{};
    expect(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    std::string first_read(64, '\0');
    std::jthread launcher{[&] {
      std::this_thread::sleep_for(5500ms);  // longer than the client waits for a reply
      first_read.resize(static_cast<std::size_t>(::read(ends[1], first_read.data(), first_read.size())));
      ::close(ends[1]);
    }};
    rondo::detail::pmi_client& client = rondo::detail::pmi_client::get();
    expect(client.adopt(ends[0]));
    expect(mentions(error_from([&] { client.broadcast(0, "hello", rondo::detail::settings{{}}); }), "hung up"));
    launcher.join();
    expect(first_read == "cmd=init pmi_version=1 pmi_subversion=1\n", first_read);
  }));
}

}  // namespace test
