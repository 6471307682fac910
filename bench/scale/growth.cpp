// Whether cost grows faster than the work. Each case runs at a usual size and at ten times that, in processes on this
// host. A row has the processor time of all ranks for each item, and what rank 0's heap has gained for each.
#include <malloc.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <exception>
#include <functional>
#include <rondo/api.hpp>
#include <stop_token>
#include <vector>

namespace growth {
namespace {

using work = std::function<void(rondo::communicator&, int items, std::stop_source&)>;

void await_failure(rondo::communicator& comm) try {
  for (;;) comm.barrier();
} catch (const rondo::error& problem) {
  if (problem.code() != rondo::errc::aborted) throw;
}

// The receiver takes them from the last to the first if `by_tag`, and so each from the far end of its queue.
void pending_sends(rondo::communicator& world, int items, bool by_tag) {
  std::array<double, 4> data{};
  std::vector<rondo::request> pending;
  for (int i = 0; i < items && world.rank() == 0; ++i) pending.push_back(world.async().send(data, 1, by_tag ? i : 0));
  world.barrier();
  for (int i = items; i-- != 0 && world.rank() == 1;) world.recv(data, 0, by_tag ? i : 0);
  for (const rondo::request& each : pending) each.wait();
}

void batched_messages(rondo::communicator& world, int items, std::stop_source& /*stop*/) {
  std::vector<std::array<double, 4>> rows(static_cast<std::size_t>(items));
  auto batch = world.batch();
  for (std::array<double, 4>& row : rows) {
    if (world.rank() == 0) batch.send(row, 1);
    if (world.rank() == 1) batch.recv(row, 0);
  }
  batch.run();
}

void communicators(rondo::communicator& world, int items, std::stop_source* stop) {
  std::vector<rondo::communicator> parts;
  parts.reserve(static_cast<std::size_t>(items));
  for (int i = 0; i < items; ++i) parts.emplace_back(world.split(0)).barrier();
  if (stop == nullptr) return;
  if (world.rank() == 0) stop->request_stop();
  for (rondo::communicator& part : parts) await_failure(part);
}

void failures(rondo::communicator& world, int items, std::stop_source& /*stop*/) {
  for (int i = 0; i < items; ++i) {
    if (world.rank() == i % world.size()) world.abort("to be survived");
    await_failure(world);
    world = world.shrink();
  }
}

void measure(const char* name, int ranks, int items, const work& body) {
  std::fflush(stdout);
  rondo::spawn(ranks, [&](const rondo::job& job) {
    std::stop_source stop;
    rondo::communicator referee{job};
    rondo::communicator world{job, {.log = "off", .stop = stop.get_token()}};
    referee.barrier();
    const auto heap_before = static_cast<double>(::mallinfo2().uordblks);
    const std::clock_t before = std::clock();
    body(world, items, stop);
    const double kept = static_cast<double>(::mallinfo2().uordblks) - heap_before;
    const auto used = static_cast<double>(referee.allreduce(std::clock() - before));
    if (job.rank() == 0)
      std::printf("| %s | %d | %.1f | %.0f |\n", name, items, used * 1e6 / CLOCKS_PER_SEC / items, kept / items);
    std::fflush(stdout);
  });
}

void measure_on_two_ranks(const char* name, int usual, const work& body) {
  for (const int items : {usual, 10 * usual}) measure(name, 2, items, body);
}

}  // namespace
}  // namespace growth

int main() try {
  using namespace growth;
  measure_on_two_ranks("pending sends", 1600,
                       [](auto& world, int items, auto&) { pending_sends(world, items, false); });
  measure_on_two_ranks("the same, taken in reverse by tag", 1600,
                       [](auto& world, int items, auto&) { pending_sends(world, items, true); });
  measure_on_two_ranks("messages in a batch", 1600, batched_messages);
  measure_on_two_ranks("communicators made and destroyed", 200,
                       [](auto& world, int items, auto&) { communicators(world, items, nullptr); });
  measure_on_two_ranks("the same, aborted by a stop token", 200,
                       [](auto& world, int items, auto& stop) { communicators(world, items, &stop); });
  measure_on_two_ranks("failures survived by shrinking", 200, failures);
  for (const int ranks : {24, 240})
    measure("ranks in a shrink", ranks, ranks, [](auto& world, int, auto& stop) { failures(world, 1, stop); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "scale-growth: %s\n", error.what());
  return 1;
}
