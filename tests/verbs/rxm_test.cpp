// ofi_rxm frees a dead peer's connection before it handles the completions that are still queued for it. These tests
// cover what rondo does about that. They run only in the guest of guest.sh.
#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <rondo/transport/ofi/context.hpp>

#include "support/fabrics.hpp"

namespace {
bool refuses_shared_queues = false;
}  // namespace

// Replaces libibverbs' function in the whole test program, to stand for an adapter without shared receive queues.
extern "C" [[gnu::visibility("default")]] void* ibv_create_srq(void* domain, void* attributes) {
  if (refuses_shared_queues) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  void* const real = ::dlsym(::dlopen("libibverbs.so.1", RTLD_NOW), "ibv_create_srq");
  return reinterpret_cast<decltype(&ibv_create_srq)>(real)(domain, attributes);
}

namespace test {
namespace {

using rondo::detail::fabric_endpoint;
using rondo::detail::fabric_request;

// More than the 32 completions that ofi_rxm handles at a time.
constexpr std::size_t backlog = 48;

struct queued_messages {
  bool on_bulk_endpoint;
  std::size_t bytes;
  std::atomic<pid_t> sender;
};

// Rank 1 sends a backlog of messages and dies. Rank 0 has posted their receives, but polls only afterwards.
void poll_after_senders_death(const rondo::transport::context& job, queued_messages& messages) {
  rondo::detail::ofi::context library{job};
  std::vector<std::byte> data((backlog + 1) * messages.bytes);
  std::vector<fabric_request> requests(backlog + 1);
  const auto endpoint = messages.on_bulk_endpoint ? library.open_bulk_endpoint() : library.open_endpoint();
  const fabric_endpoint::peer_handle receiver = endpoint->connect(job.allgather(endpoint->address())[0]);
  const auto poll_until = [&](auto holds) {
    wait_until([&] {
      endpoint->poll();
      return holds();
    });
  };
  const auto post = [&](std::size_t index) {
    const rondo::detail::tagged_buffer buffer{index, &data[index * messages.bytes], messages.bytes};
    poll_until([&] {
      return job.rank() == 0 ? endpoint->receive(buffer, requests[index])
                             : endpoint->send(receiver, buffer, requests[index]);
    });
  };
  const auto poll_a_while = [&] { poll_until([polls = 0]() mutable { return ++polls == 200; }); };

  post(0);  // which makes the connection
  poll_until([&] { return requests[0].state == fabric_request::status::done; });
  if (job.rank() == 1) {
    messages.sender = ::getpid();
  } else {
    for (std::size_t index = 1; index <= backlog; ++index) post(index);
  }
  std::ignore = job.allgather("");
  if (job.rank() == 1) {
    for (std::size_t index = 1; index <= backlog; ++index) post(index);
    poll_a_while();
    ::raise(SIGKILL);
  }
  wait_until([&] { return ::kill(messages.sender, 0) != 0; });
  std::this_thread::sleep_for(200ms);  // for the kernel to tell of the disconnection
  poll_a_while();

  // A packet has arrived whole, whereas a long message was still in the sender's memory.
  const auto arrived = std::ranges::count(requests, fabric_request::status::done, &fabric_request::state) - 1;
  expect(std::cmp_equal(arrived, messages.on_bulk_endpoint ? 0 : backlog), text(arrived, " have arrived"));
}

// Only a transport is given the job's context, so this one runs the test as it is made.
struct rxm_test_transport {
  static inline queued_messages* messages = nullptr;

  explicit rxm_test_transport(rondo::transport::context& job) {
    poll_after_senders_death(job, *messages);
    throw std::runtime_error{"survived"};
  }
  static std::string_view name() { return "rxm test"; }
  void send(rondo::transport::transfer& /*item*/) {}
  void receive(rondo::transport::transfer& /*item*/) {}
  static bool progress() { return false; }
  void cancel(std::uint64_t /*communicator*/) {}
};

}  // namespace

TEST_CASE("a rank survives a peer that dies with messages still in the rank's completion queue", "[rxm]") {
  // ofi_rxm then looks for a disconnection after every 32 completions, as it otherwise does only while it connects.
  const variable often{"FI_OFI_RXM_CQ_EQ_FAIRNESS", "1"};
  const variable at_once{"FI_OFI_RXM_CM_PROGRESS_INTERVAL", "0"};
  const shared<queued_messages> messages;
  messages->on_bulk_endpoint = GENERATE(false, true);
  messages->bytes = messages->on_bulk_endpoint ? 40'000 : 100;
  rxm_test_transport::messages = &*messages;
  const auto endings = run_job(
      as::processes, 2, [](const rondo::job& job) { const rondo::basic_communicator<rxm_test_transport> world{job}; });
  INFO(messages->bytes << " bytes: " << endings[0].how);
  CHECK_THAT(endings[0].message, says("survived"));
}

TEST_CASE("an adapter without shared receive queues works, and the description says what it lacks", "[rxm]") {
  const bool lacks = GENERATE(false, true);
  require_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    refuses_shared_queues = lacks;
    rondo::communicator world{job, {.transport = "ofi"}};
    const std::string description = world.describe();
    expect((description.find("no shared receive queue") != std::string::npos) == lacks, description);
    std::vector<int> data(100'000, 1);
    world.allreduce(data);
    expect(std::ranges::count(data, 2) == std::ssize(data));
  }));
}

}  // namespace test
