// Receives that do not know their message's length or source.
#include <random>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("shorter messages reach their receives in order, whichever comes first", "[all_transports]") {
  const bool receives_first = GENERATE(false, true);
  const int size = GENERATE(1, 2);
  require_all(
      run_world(as::threads, size, {.transport = GENERATE(from_range(transports()))}, [&](rondo::communicator& world) {
        constexpr std::size_t room = 1'300'000;
        constexpr std::array<std::size_t, 6> lengths{3, room, 0, 1'200'000, 5, room};
        std::vector<std::vector<int>> sent;
        std::vector buffers(lengths.size(), std::vector(room, -1));
        std::array<rondo::received, lengths.size()> got;
        std::vector<rondo::request> pending;
        for (const bool receives : {receives_first, !receives_first}) {
          for (std::size_t i = 0; i < lengths.size(); ++i) {
            if (receives && world.rank() == size - 1)
              pending.push_back(world.async().recv_up_to(buffers[i], got[i], 0));
            if (!receives && world.rank() == 0)
              pending.push_back(world.async().send(sent.emplace_back(lengths[i], static_cast<int>(i)), size - 1));
          }
          world.barrier();
        }
        for (const rondo::request& each : pending) each.wait();
        for (std::size_t i = 0; i < lengths.size() && world.rank() == size - 1; ++i) {
          std::vector expected(lengths[i], static_cast<int>(i));
          expected.resize(room, -1);
          expect(got[i].source == 0 && got[i].count == lengths[i] && buffers[i] == expected);
        }
      }));
}

// Each rank's messages say who sent them and which they are. The last few from each rank are received by name.
TEST_CASE("receives from any rank and from a named one take each sender's messages once and in order",
          "[all_transports]") {
  const auto seed = GENERATE(1U, 2U);
  require_all(
      run_world(as::threads, 4, {.transport = GENERATE(from_range(transports()))}, [&](rondo::communicator& world) {
        constexpr int each = 40;
        constexpr int by_name = 3;
        std::mt19937 random{seed + static_cast<unsigned>(world.rank())};
        const auto send = [&](int number) {
          std::vector message(random() % 8 == 0 ? 40'000 : 2 + (random() % 9), number);
          message[0] = world.rank();
          world.send(message, 0, 5);
        };
        for (int number = 0; number < each && world.rank() != 0; ++number) send(number);
        std::vector buffers(3 * std::size_t{each + by_name}, std::vector<int>(40'000));
        std::vector<rondo::received> got(buffers.size());
        std::vector<rondo::request> pending;
        for (std::size_t i = 0; i < buffers.size() && world.rank() == 0; ++i) {
          const int from = i < 3 * std::size_t{each} ? rondo::any_rank : 1 + static_cast<int>(i % 3);
          pending.push_back(world.async().recv_up_to(buffers[i], got[i], from, 5));
          if (from == rondo::any_rank && (random() % 4 == 0 || i + 1 == 3 * std::size_t{each})) pending.back().wait();
        }
        world.barrier();
        for (int number = each; number < each + by_name && world.rank() != 0; ++number) send(number);
        std::array<int, 4> next{};
        for (std::size_t i = 0; i < pending.size(); ++i) {
          pending[i].wait();
          expect(buffers[i][0] == got[i].source && buffers[i][1] == next.at(static_cast<std::size_t>(got[i].source))++);
        }
      }));
}

TEST_CASE("a plain receive does not pass an earlier one from any rank", "[all_transports]") {
  require_all(
      run_world(as::threads, 2, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        std::array first{1};
        std::array second{2};
        rondo::received got;
        std::vector<rondo::request> pending;
        if (world.rank() == 0) {
          first = second = {0};
          pending.push_back(world.async().recv_up_to(first, got, rondo::any_rank));
          pending.push_back(world.async().recv(second, 1));
        }
        world.barrier();
        if (world.rank() == 1) {
          world.send(first, 0);
          world.send(second, 0);
        }
        for (const rondo::request& one : pending) one.wait();
        expect(first[0] == 1 && second[0] == 2);
      }));
}

TEST_CASE("a message that is too long, or of another type, is a mismatch that names its sender") {
  const bool too_long = GENERATE(false, true);
  const std::vector<ending> endings = run_world(as::threads, 3, {.log = "off"}, [&](rondo::communicator& world) {
    std::array<int, 2> room{};
    rondo::received got;
    if (world.rank() == 0) world.recv_up_to(room, got, rondo::any_rank);
    if (world.rank() == 2 && too_long) world.send(std::array{1, 2, 3}, 0);
    if (world.rank() == 2 && !too_long) world.send(std::array{1.0F}, 0);
    await_failure(world);
  });
  require_all(endings, "mismatch", {0, 2});
}

TEST_CASE("a receive from any rank outlasts some senders, and fails once all have left", "[all_transports]") {
  const std::vector<ending> endings =
      run_world(as::threads, 3, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        std::array data{world.rank()};
        rondo::received got;
        if (world.rank() == 1) {
          std::this_thread::sleep_for(1500ms);
          world.send(data, 0);
        }
        if (world.rank() != 0) return;
        std::this_thread::sleep_for(200ms);  // so that rank 2 has gone before this one first connects to it
        world.recv_up_to(data, got, rondo::any_rank);
        expect(got.source == 1 && data[0] == 1);
        world.recv_up_to(data, got, rondo::any_rank);
      });
  require_ending(endings[0], "peer_lost", {1, 2});
}

TEST_CASE("a pending recv_up_to troubles nobody when its peer leaves, or its own rank", "[all_transports]") {
  const shared<std::atomic<bool>> has_left;
  require_all(run_job(as::threads, 3, [&, transport = GENERATE(from_range(transports()))](const rondo::job& job) {
    std::optional<rondo::communicator> world{std::in_place, job, rondo::options{.transport = transport}};
    const int rank = world->rank();
    std::array data{rank};
    std::array never{0};
    rondo::received got;
    const rondo::request in_case = world->async().recv_up_to(never, got, rank == 0 ? 1 : rondo::any_rank, 7);
    world->sendrecv(data, (rank + 1) % 3, data, (rank + 2) % 3);
    if (rank != 1) {
      wait_until([&] { return has_left->load(); });
      std::this_thread::sleep_for(700ms);
      world->sendrecv(data, 2 - rank, data, 2 - rank);
      expect(data[0] == (rank == 0 ? 1 : 2));
    }
    world.reset();
    *has_left = true;
    in_case.wait();
    expect(got.source == rondo::no_rank);
  }));
}

TEST_CASE("a recv_up_to whose peer has left fails once it is waited for") {
  const std::vector<ending> endings =
      run_world(as::threads, 2, {.transport = GENERATE("shm", "tcp")}, [](rondo::communicator& world) {
        std::array data{0};
        rondo::received got;
        world.sendrecv(data, 1 - world.rank(), data, 1 - world.rank());
        if (world.rank() == 1) return;
        const rondo::request pending = world.async().recv_up_to(data, got, 1);
        std::this_thread::sleep_for(300ms);
        pending.wait();
      });
  require_ending(endings[0], "peer_lost", {1});
}

TEST_CASE("a receive from any rank times out, and a send has no wildcards") {
  require_all(run_world(as::threads, 2, {.log = "off"}, [](rondo::communicator& world) {
    std::array data{0};
    rondo::received got;
    expect(mentions(error_from([&] { world.send(data, 0, rondo::any_tag); }), "only a receive"));
    expect(mentions(error_from([&] { world.send(data, rondo::any_rank); }), "only a receive"));
    const rondo::error problem = error_from([&] { world.within(100ms).recv_up_to(data, got, rondo::any_rank); });
    expect(problem.code() == errc::timeout && mentions(problem, "no rank has made the matching send"));
  }));
}

TEST_CASE("recv_up_to is refused on a transport that cannot peek") {
  struct forgetful_tcp : rondo::transport::tcp {
    using tcp::tcp;
    static constexpr std::string_view name() { return "forgetful"; }
    void peek() = delete;
  };
  require_all(run_job(as::threads, 2, [](const rondo::job& job) {
    rondo::basic_communicator<rondo::transport::hybrid<forgetful_tcp>> world{job};
    std::array data{0};
    rondo::received got;
    expect(mentions(error_from([&] { world.recv_up_to(data, got, 0); }), "peek and withdraw"));
  }));
}

}  // namespace test
