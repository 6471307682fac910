// Transports as types, a user's own among them.
#include <list>
#include <mutex>

#include "support/hosts.hpp"

namespace test {
namespace {

using rondo::transport::transfer;

// For ranks that are threads. It has only what the concept demands, and buffers nothing.
class mailbox_transport {
 public:
  explicit mailbox_transport(rondo::transport::context& job) : rank_{job.rank()} {
    expect(job.allgather(text("I am ", rank_)).at(2) == "I am 2" && job.size() == 5 && job.same_host(0, 4));
  }

  static std::string_view name() { return "mailbox"; }
  void receive(transfer& item) { receives_.push_back(&item); }

  void send(transfer& item) {
    const std::scoped_lock guard{lock};
    messages_in_flight.push_back({rank_, &item});
  }

  bool progress() {
    const std::scoped_lock guard{lock};
    const std::size_t received = std::erase_if(receives_, [&](transfer* item) {
      const auto found = std::ranges::find_if(messages_in_flight, [&](const posted_send& l) {
        return !l.taken && l.from == item->peer && l.item->peer == rank_ && l.item->label.same_queue(item->label);
      });
      if (found == messages_in_flight.end()) return false;
      found->taken = true;
      item->state = found->item->label == item->label ? transfer::status::done : transfer::status::refused;
      if (item->state == transfer::status::done) std::copy_n(found->item->data, item->label.bytes, item->data);
      return true;
    });
    const std::size_t sent = std::erase_if(messages_in_flight, [&](const posted_send& l) {
      if (l.from == rank_ && l.taken) l.item->state = transfer::status::done;
      return l.from == rank_ && l.taken;
    });
    return received + sent != 0;
  }

  void cancel(std::uint64_t communicator) {
    const std::scoped_lock guard{lock};
    std::erase_if(messages_in_flight,
                  [&](const posted_send& l) { return l.from == rank_ && l.item->label.communicator == communicator; });
    std::erase_if(receives_, [&](const transfer* item) { return item->label.communicator == communicator; });
  }

 private:
  struct posted_send {
    int from;
    transfer* item;
    bool taken = false;
  };

  static inline std::mutex lock;
  static inline std::list<posted_send> messages_in_flight;
  int rank_;
  std::list<transfer*> receives_;
};

template <class Transport>
void exercise(const rondo::job& job, std::string_view name, const rondo::options& chosen = {}) {
  rondo::basic_communicator<Transport> world{job, chosen};
  expect(world.describe().find(text("transport: ", name, ",")) != std::string::npos, world.describe());
  for (const std::size_t count : {3U, 900'001U}) {
    std::vector<int> data(count, world.rank());
    world.allreduce(data);
    data.back() += world.rank();
    world.broadcast(data, 3);
    expect(data.front() == 10 && data.back() == 13);
    data.front() = world.rank();
    world.sendrecv(data, (world.rank() + 1) % 5, data, (world.rank() + 4) % 5);
    expect(data.front() == (world.rank() + 4) % 5);
    expect(world.split(world.rank() % 2).allreduce(1) == 3 - (world.rank() % 2));
  }
}

// Counts the polls on each rank's thread. Its messages, and so its folds, are long.
struct poll_counting_transport : rondo::transport::tcp {
  using tcp::tcp;

  static rondo::transport::link_costs costs() { return {.full_message_bytes = 2 << 20}; }
  bool progress() {
    ++polls;
    return tcp::progress();
  }

  static inline thread_local int polls = 0;
};

}  // namespace

TEST_CASE("a long fold polls the transport, while another segment has messages in flight") {
  require_all(run_job(as::threads, 2, [](const rondo::job& job) {
    rondo::basic_communicator<poll_counting_transport> world{job};
    std::vector<int> data(8 << 20, 1);
    int polls_seen = 0;
    int stretches = 0;  // of folding without a poll
    world.allreduce(data, [&](int a, int b) {
      if (std::exchange(polls_seen, poll_counting_transport::polls) != poll_counting_transport::polls) ++stretches;
      return a + b;
    });
    expect(std::ranges::count(data, 2) == std::ssize(data));
    expect(stretches > 64, text(stretches));  // a rank folds at least 16 MiB
  }));
}

static_assert(rondo::transport_policy<mailbox_transport> && rondo::transport_policy<rondo::transport::automatic>);
static_assert(!rondo::transport_policy<int>);

TEST_CASE("each transport works as a template argument, which outranks RONDO_TRANSPORT") {
  using namespace rondo::transport;
  const variable demand{"RONDO_TRANSPORT", "shm+tcp"};
  require_all(run_job(as::threads, 5, [](const rondo::job& job) {
    exercise<shm>(job, "shm");
    exercise<tcp>(job, "tcp");
    exercise<hybrid<tcp>>(job, "shm+tcp");
    exercise<automatic>(job, "shm+tcp");
  }));
}

TEST_CASE("a user's own transport carries every algorithm, although it buffers nothing") {
  const rondo::options path{
      .algorithm = GENERATE("dissemination,binomial", "halving_doubling,chain", "direct,scatter_allgather")};
  require_all(
      run_job(as::threads, 5, [&](const rondo::job& job) { exercise<mailbox_transport>(job, "mailbox", path); }));
}

TEST_CASE("a user's own transport works between hosts in a hybrid", "[hosts]") {
  on_hosts(2, "fd01::", [](const network& hosts) {
    struct counted_tcp : rondo::transport::tcp {
      explicit counted_tcp(rondo::transport::context& job) : tcp{job}, job_{job} {}
      void send(transfer& item) {
        expect(!job_.same_host(job_.rank(), item.peer));
        tcp::send(item);
      }
      const rondo::transport::context& job_;
    };
    expect_all(run_job(as::threads, 5, [&](const rondo::job& local) {
      hosts.join(local.rank() / 3);
      exercise<rondo::transport::hybrid<counted_tcp>>(rondo::job::at("[fd01::1]:29400", local.rank(), 5), "shm+tcp",
                                                      {.secret = "test"});
    }));
  });
}

}  // namespace test
