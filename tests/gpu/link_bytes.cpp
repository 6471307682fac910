// Counts the bytes that collectives put on each link of two emulated hosts of eight GPUs, and prints them as Markdown
// beside the least possible. `cmake/dev scale gpu` runs it. It is a program by itself, because it replaces a fold.
#include <algorithm>
#include <array>
#include <atomic>
#include <barrier>
#include <cstdio>
#include <numeric>
#include <rondo/device/cpu.hpp>

namespace {
std::atomic<std::size_t> folded_on_host = 0;
}

// Every sum of floats that a processor makes comes through here.
template <>
void rondo::detail::builtin_fold<rondo::detail::cpu::rule_for<float, rondo::detail::opcode::sum>>(
    const fold_task& task, const void* /*callable*/) {
  folded_on_host += task.count * sizeof(float);
  cpu::fold<cpu::rule_for<float, opcode::sum>>(task, cpu::best_isa());
}

#include "support/gpu.hpp"
#include "support/hosts.hpp"

namespace test {
namespace {

constexpr std::size_t gpus = 16, gpus_per_host = 8, buffer_bytes = 16 << 20;
constexpr double limit = 1.1;

// A sum that only one thread at a time adds to.
class tally {
 public:
  void add(std::size_t bytes) { sum_.store(sum_.load(std::memory_order_relaxed) + bytes, std::memory_order_relaxed); }
  std::size_t take() { return sum_.exchange(0); }

 private:
  std::atomic<std::size_t> sum_ = 0;
};

struct gpu_links {
  std::array<tally, 2> bus, adapter;               // out of the GPU, and into it
  std::array<std::array<tally, gpus>, 2> to_peer;  // in the phase that moves inputs, and in the one that moves results
  std::span<const std::byte> input;
  std::array<std::array<bool, 128>, 32> has_read_input{};  // by block and thread: what its next write carries
};

std::array<gpu_links, gpus> links;

void count_access(const emulator::position& by, const void* address, std::size_t bytes, bool writes) {
  gpu_links& own = links.at(static_cast<std::size_t>(by.device));
  const int home = emulator::home_of(address);
  bool& carries_input = own.has_read_input.at(by.block).at(by.thread);
  if (!writes) carries_input = address >= own.input.data() && address < own.input.data() + own.input.size();
  if (home < 0) own.bus.at(writes ? 0 : 1).add(bytes);
  if (home >= 0 && home != by.device)
    own.to_peer.at(carries_input ? 0 : 1).at(static_cast<std::size_t>(home)).add(bytes);
}

void count_copy(const void* to, const void* from, std::size_t bytes) {
  const int target = emulator::home_of(to);
  const int source = emulator::home_of(from);
  if (source >= 0 && target < 0) links.at(static_cast<std::size_t>(source)).bus[0].add(bytes);
  if (source < 0 && target >= 0) links.at(static_cast<std::size_t>(target)).bus[1].add(bytes);
}

// Each GPU has an adapter of its own.
class counting_transport : public rondo::transport::automatic {
 public:
  explicit counting_transport(rondo::transport::context& job) : automatic{job}, job_{job} {}

  void send(rondo::transport::transfer& item) {
    count(item, 0);
    automatic::send(item);
  }
  void receive(rondo::transport::transfer& item) {
    count(item, 1);
    automatic::receive(item);
  }

 private:
  void count(const rondo::transport::transfer& item, std::size_t direction) const {
    if (!job_.same_host(job_.rank(), item.peer))
      links.at(static_cast<std::size_t>(job_.rank())).adapter.at(direction).add(item.label.bytes);
  }

  const rondo::transport::context& job_;
};

using counted_communicator = rondo::basic_communicator<counting_transport, rondo::device::gpu>;

// The most that any link of a kind has carried one way. Peer links are measured against the mean of those in use.
struct traffic {
  std::size_t bus = 0, adapter = 0, folded = folded_on_host.exchange(0);
  std::array<double, 2> peer_over_mean{};

  traffic() {
    for (gpu_links& each : links)
      for (const std::size_t direction : {0U, 1U}) {
        bus = std::max(bus, each.bus.at(direction).take());
        adapter = std::max(adapter, each.adapter.at(direction).take());
      }
    for (const std::size_t phase : {0U, 1U}) {
      std::vector<double> carried;
      for (gpu_links& each : links)
        for (tally& link : each.to_peer.at(phase)) carried.push_back(static_cast<double>(link.take()));
      const double total = std::reduce(carried.begin(), carried.end());
      const auto in_use =
          static_cast<double>(carried.size() - static_cast<std::size_t>(std::ranges::count(carried, 0.0)));
      peer_links.at(phase) = in_use;
      if (total != 0) peer_over_mean.at(phase) = std::ranges::max(carried) / (total / in_use);
    }
  }

  std::array<double, 2> peer_links{};  // how many carried anything
};

struct row {
  const char* name;
  std::size_t least;  // on the busiest GPU's bus and adapter, each way
  std::function<void(counted_communicator&, gpu_stream, std::span<float>, std::span<float>)> call;
};

// A message has no least bytes to compare with. Its bus carries only the kernel's list of work.
bool report(const row& of, const traffic& seen) {
  const auto over_least = [&](std::size_t bytes) { return static_cast<double>(bytes) / static_cast<double>(of.least); };
  const auto cell = [&](std::size_t bytes) {
    if (of.least == 0) return std::printf(" %zu |", bytes);
    return std::printf(" %zu (%.3f) |", bytes, over_least(bytes));
  };
  std::printf("| %s | %zu |", of.name, of.least);
  cell(seen.bus);
  cell(seen.adapter);
  for (const std::size_t phase : {0U, 1U})
    std::printf(" %.3f of %.0f |", seen.peer_over_mean.at(phase), seen.peer_links.at(phase));
  std::printf(" %zu |\n", seen.folded);
  const bool within = of.least == 0 ? seen.bus < buffer_bytes / 1000 && seen.adapter == 0
                                    : over_least(seen.bus) <= limit && over_least(seen.adapter) <= limit;
  const bool all_links = std::string_view{of.name} != "allreduce" ||
                         std::ranges::count(seen.peer_links, double{gpus * (gpus_per_host - 1)}) == 2;

  // The links from a broadcast's root carry a slice in the scatter, and the root's own slice in the gather.
  const double slices = std::string_view{of.name} == "broadcast" ? 2 : 1;
  return within && all_links && seen.folded == 0 && std::ranges::max(seen.peer_over_mean) <= slices * limit;
}

std::vector<row> rows() {
  using floats = std::span<float>;
  constexpr std::size_t share = buffer_bytes / sizeof(float) / gpus;
  const auto message = [](auto&& mode, int rank, floats in, floats out) {
    if (rank == 0) mode.send(in, 1);
    if (rank == 1) mode.recv(out, 0);
  };
  return {{"allreduce", buffer_bytes / 8,
           [](auto& world, gpu_stream s, floats in, floats out) { world.on(s).allreduce(in, out); }},
          {"reduce", buffer_bytes / 8,
           [](auto& world, gpu_stream s, floats in, floats out) { world.on(s).reduce(in, out, 3); }},
          {"broadcast", buffer_bytes / 8,
           [](auto& world, gpu_stream s, floats /*in*/, floats out) { world.on(s).broadcast(out, 3); }},
          {"reduce_scatter", buffer_bytes / gpus,
           [](auto& world, gpu_stream s, floats in, floats out) { world.on(s).reduce_scatter(in, out.first(share)); }},
          {"allgather", buffer_bytes / gpus,
           [](auto& world, gpu_stream s, floats in, floats out) { world.on(s).allgather(in.first(share), out); }},
          {"message in a host, on a stream", 0,
           [=](auto& world, gpu_stream s, floats in, floats out) { message(world.on(s), world.rank(), in, out); }},
          {"message in a host, blocking", 0,
           [=](auto& world, gpu_stream /*s*/, floats in, floats out) { message(world, world.rank(), in, out); }}};
}

void measure(const network& hosts) {
  emulator::settings& machine = emulator::config();
  machine.devices = gpus;
  machine.on_access = count_access;
  machine.on_copy = count_copy;
  std::printf(
      "Emulated: 2 hosts of 8 GPUs, and buffers of %zu bytes of float. Each figure is the most bytes that one link "
      "carries one way.\nThe peer links' is over the mean of so many links.\n\n"
      "| call | least | bus | adapter | peer links, inputs | peer links, results | folded on a host |\n"
      "| --- | ---: | ---: | ---: | ---: | ---: | ---: |\n",
      buffer_bytes);
  std::barrier together{gpus};
  std::string beyond;
  expect_all(run_job(as::threads, gpus, [&](const rondo::job& local) {
    const auto rank = static_cast<std::size_t>(local.rank());
    hosts.join(static_cast<int>(rank / gpus_per_host));
    gpu_place place{local.rank()};
    const auto in = place.filled(buffer_bytes / sizeof(float), 1.0F);
    const auto out = place.filled(in.size(), 0.0F);
    links.at(rank).input = std::as_bytes(in);
    counted_communicator world{rondo::job::at("10.1.0.1:29400", local.rank(), gpus), {.secret = "test"}};
    const auto on_one_rank = [&](auto action) {
      together.arrive_and_wait();
      if (rank == 0) action();
      together.arrive_and_wait();
    };
    for (const row& each : rows()) {
      on_one_rank([] { const traffic of_the_set_up; });
      each.call(world, place.stream(), in, out);
      world.synchronize(place.stream());
      on_one_rank([&] { beyond += report(each, {}) ? "" : text("\n  ", each.name); });
    }
    world.allreduce(in, out);
    expect(place.holds(out, float{gpus}), "the right sum");
  }));
  std::fflush(stdout);
  expect(beyond.empty(), "that no limit is passed, as in" + beyond);
}

}  // namespace
TEST_CASE("no link of two hosts of eight GPUs carries more than its limit") { on_hosts(2, "10.1.0.", measure); }

}  // namespace test
