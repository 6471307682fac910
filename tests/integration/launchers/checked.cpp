#include "checked.hpp"

#include <cstdio>
#include <numeric>
#include <rondo/os/procfs.hpp>
#include <rondo/util/text.hpp>
#include <vector>

std::string check_job(const rondo::job& job) {
  rondo::communicator world{job};
  const int ranks = world.size();
  std::vector<int> sums(50'000);
  std::iota(sums.begin(), sums.end(), world.rank());
  std::vector<int> copied = sums;
  world.allreduce(sums);
  world.broadcast(copied, ranks - 1);
  for (int i = 0; const int sum : sums) {
    if (sum != (ranks * i) + (ranks * (ranks - 1) / 2) || copied[static_cast<std::size_t>(i)] != i + ranks - 1)
      throw std::runtime_error{"a wrong result"};
    ++i;
  }
  std::string line = rondo::detail::text("rank ", world.rank(), " of ", ranks, ", ", world.local_size(), " here, by ",
                                         rondo::detail::os::line_after(world.describe(), "launcher:"), "\n");
  world.close();
  return line;
}

int check_detected_job() try {
  check_job(rondo::job::detect());
  std::fputs(check_job(rondo::job::detect()).c_str(), stdout);
  return std::fflush(stdout);
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
