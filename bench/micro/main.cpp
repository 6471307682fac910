// rondo-microbench: Google Benchmark on the kernels, on building schedules, and under a launcher on the collectives.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <string_view>

#include "suites.hpp"

namespace {

struct silent_reporter : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& /*runs*/) override {}
};

constexpr const char* what_runs_where =
    "Alone it has the kernels and the schedules, and on two or more ranks the collectives. Both have sum and dot.\n";

void print_help() {
  std::printf("example: rondo-run -n 2 rondo-microbench --benchmark_filter=allreduce --benchmark_out=before.json\n%s\n",
              what_runs_where);
  benchmark::PrintDefaultHelp();
}

// Google Benchmark prints help for a bad value too, and would then report success.
[[noreturn]] void refuse_value() {
  std::fputs("rondo-microbench: a flag has a bad value; see rondo-microbench --help\n", stderr);
  std::exit(2);
}

// Only rank 0 writes output, so the others drop --benchmark_out. All ranks must run the benchmarks in one order, so
// random interleaving is turned off.
std::vector<char*> arguments_for(int rank, int size, std::span<char*> given) {
  std::vector<char*> kept;
  std::ranges::copy_if(given, std::back_inserter(kept),
                       [&](std::string_view each) { return rank == 0 || !each.starts_with("--benchmark_out"); });
  static std::string in_order = "--benchmark_enable_random_interleaving=false";
  if (size > 1) kept.push_back(in_order.data());
  if (rank != 0) ::unsetenv("BENCHMARK_OUT");
  return kept;
}

}  // namespace

int main(int argc, char** argv) try {
  for (const std::string_view word : std::span{argv + 1, argv + argc}) {
    if (word == "--help") {
      print_help();
      return 0;
    }
    if (word == "--version") {
      std::printf("rondo-microbench %s\n", std::string{rondo::version}.c_str());
      return 0;
    }
  }
  rondo::communicator world;
  std::vector<char*> arguments = arguments_for(world.rank(), world.size(), {argv, static_cast<std::size_t>(argc)});
  argc = static_cast<int>(arguments.size());
  arguments.push_back(nullptr);
  benchmark::Initialize(&argc, arguments.data(), refuse_value);
  if (benchmark::ReportUnrecognizedArguments(argc, arguments.data())) return 2;
  benchmark::AddCustomContext("ranks", std::to_string(world.size()));
  if (world.size() == 1) {
    micro::add_kernels();
    micro::add_schedules();
  } else {
    micro::add_collectives(world);
  }
  micro::add_array_sums(world);
  silent_reporter silent;
  std::ostringstream discarded;
  silent.SetOutputStream(&discarded);
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks(world.rank() == 0 ? nullptr : &silent);
  benchmark::Shutdown();
  if (matched == 0 && world.rank() == 0) std::fputs(what_runs_where, stderr);
  world.close();
  return matched == 0 ? 2 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rondo-microbench: %s\n", error.what());
  return 1;
}
