// The one timing loop for rondo and its peers.
//
// usage: PROGRAM FOLDER
// Rank R sleeps on the pipe FOLDER/requestsR until it reads a line: TRIAL BYTES. Rank 0 answers each with a line in
// FOLDER/replies, which has the distance in nanoseconds before, between and after three times in microseconds.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdio>
#include <fstream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "distance_probe.hpp"
#include "trial.hpp"

namespace compare {

template <class L>
concept library = requires(L& l, std::span<float> data) {
  { l.rank() } -> std::same_as<int>;
  { l.size() } -> std::same_as<int>;
  l.barrier();
  l.allreduce(data, data);
  l.broadcast(data, 0);
};

// Takes the slowest rank's time for each interval, and sums those. The library's own allreduce exchanges the times.
double slowest(library auto& ranks, const std::vector<float>& mine) {
  const auto n = static_cast<std::size_t>(ranks.size());
  std::vector<float> times(n * mine.size());
  for (std::size_t i = 0; i < mine.size(); ++i) times[(i * n) + static_cast<std::size_t>(ranks.rank())] = mine[i];
  const std::span all{times};
  ranks.allreduce(all, all);
  double total = 0;
  for (std::size_t i = 0; i < mine.size(); ++i) total += std::ranges::max(all.subspan(i * n, n));
  return total;
}

// Sums reach infinity while they are timed, which costs the same as any other add.
double seconds_per_call(library auto& ranks, auto& subject, distance_probe& probe, int calls) {
  std::vector<float> times;
  subject.with_call([&](auto call) {
    const auto time = [&](int first, int last) {
      times.push_back(static_cast<float>(seconds_taken([&] {
        for (int i = first; i < last; ++i) call(i);
      })));
    };
    ranks.barrier();
    if (!subject.fresh()) return time(0, calls);
    for (int i = 0; i < calls; ++i) {
      subject.rewrite(i);
      probe.barrier();
      time(i, i + 1);
      subject.read();
    }
  });
  return slowest(ranks, times) / calls;
}

// Times one trial. The distance is measured only on two ranks: more ranks share cores, and cannot spin on the probe.
void sample(library auto& ranks, distance_probe& probe, const std::string& name, std::size_t bytes,
            std::ostream& replies) {
  constexpr double batch_seconds = 0.01;
  const auto distance = [&] { return ranks.size() == 2 ? probe.nanoseconds() : 0; };
  trial subject{ranks, name, bytes};
  subject.require_right_results();
  double estimate = seconds_per_call(ranks, subject, probe, 1);
  if (estimate < batch_seconds) estimate = seconds_per_call(ranks, subject, probe, estimate < 1e-4 ? 64 : 8);
  const int calls = 2 * std::clamp(static_cast<int>(batch_seconds / 2 / estimate), 1, subject.fresh() ? 1000 : 10000);
  replies << distance();
  for (int batch = 0; batch < 3; ++batch)
    replies << ' ' << seconds_per_call(ranks, subject, probe, calls) * 1e6 << ' ' << distance();
}

// For each library's `main`.
template <library Library>
int run_main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument{"run this through compare.py"};
  Library ranks;
  const std::string folder = argv[1];
  distance_probe probe{(folder + "/probe").c_str(), ranks.rank()};
  std::ifstream requests{folder + "/requests" + std::to_string(ranks.rank())};
  std::ofstream replies{ranks.rank() == 0 ? folder + "/replies" : "/dev/null"};
  std::string name;
  for (std::size_t bytes = 0; requests >> name >> bytes;) {
    sample(ranks, probe, name, bytes, replies);
    ranks.barrier();  // all have freed their buffers, which would slow the next library down
    replies << '\n' << std::flush;
  }
  ranks.barrier();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace compare
