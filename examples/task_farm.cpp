// A task farm that survives the death of any worker. Rank 0 hands out numbers, and the workers return their prime
// factors. Try `rondo-run -n 4 --keep-going task-farm`, and kill a worker.
#include <cstdio>
#include <map>
#include <rondo/api.hpp>
#include <vector>

using factors = std::vector<long>;
constexpr int tasks = 100, stop = tasks;  // a message's tag is its task

namespace {

factors solve(int task) {
  factors found;
  long rest = 100'000'000'000'000 + task;
  for (long divisor = 2; divisor * divisor <= rest; ++divisor)
    for (; rest % divisor == 0; rest /= divisor) found.push_back(divisor);
  if (rest > 1) found.push_back(rest);
  return found;
}

void hand_out(const rondo::communicator& world, std::map<int, factors>& results) {
  int next = 0, busy = 0;  // NOLINT(readability-isolate-declaration)
  const auto assign = [&](int worker) {
    while (results.contains(next)) ++next;
    const int task = next < tasks ? next++ : stop;
    world.send(task, worker);
    busy += task != stop ? 1 : 0;
  };
  for (int worker = 1; worker < world.size(); ++worker) assign(worker);
  for (; busy > 0; --busy) {
    const rondo::received from = world.probe();
    results[from.tag] = world.recv<factors>(from.source, from.tag);
    assign(from.source);
  }
  for (; next < tasks; ++next)  // if no worker is left
    if (!results.contains(next)) results[next] = solve(next);
}

}  // namespace

int main() {
  rondo::communicator world;
  std::map<int, factors> results;
  for (bool done = false; !done;) try {
      if (world.rank() == 0) hand_out(world, results);
      for (int task = 0; world.rank() != 0 && (task = world.recv<int>(0)) != stop;) world.send(solve(task), 0, task);
      world.barrier();
      done = true;
    } catch (const rondo::error& failure) {
      std::fprintf(stderr, "%s\n", failure.what());
      world = world.shrink();  // the tasks that were under way are handed out again
    }
  std::size_t count = 0;
  for (const auto& [task, found] : results) count += found.size();
  if (world.rank() == 0) std::printf("%zu numbers have %zu prime factors\n", results.size(), count);
}
