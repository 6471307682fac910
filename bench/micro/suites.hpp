// The suites of rondo-microbench. Each function registers its benchmarks.
#pragma once

#include <benchmark/benchmark.h>

#include <rondo/rondo.hpp>
#include <string>

namespace micro {

void add_kernels();
void add_schedules();
void add_collectives(rondo::communicator& world);

benchmark::internal::Benchmark* add(const std::string& name, auto body) {
  return benchmark::RegisterBenchmark(name.c_str(), body);
}

}  // namespace micro
