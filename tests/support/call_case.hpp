// One call, with every rank's input and the oracle's answer for each.
#pragma once

#include <optional>
#include <random>
#include <vector>

#include "support/combinations.hpp"

namespace test {

// clang-format off
enum class call : std::uint8_t {
  barrier, broadcast, allreduce, reduce, scan, exscan, sendrecv,
  reduce_scatter, allgather, gather, scatter, alltoall,
  reduce_scatterv, allgatherv, gatherv, scatterv, alltoallv,
  alltoallv_in_place,  // its counts are the same both ways
};
// clang-format on

struct call_case {
  // What one rank passes. In place, the smaller buffer lies at `offset` bytes in the larger.
  struct part {
    oracle::bytes input;
    std::size_t output_bytes = 0, offset = 0;
    std::optional<oracle::bytes> expected;  // nothing if the output is to be left alone
    std::vector<std::size_t> in_counts, out_counts;
  };

  call_case(call which, const combination& how, std::size_t elements, std::size_t ranks, std::size_t from,
            std::mt19937_64& random);

  // `mode` is a communicator, or what its async(), batch(), within() or on() returns. A broadcast's buffer is `out`.
  auto perform(auto&& mode, int rank, rondo::dynamic::const_span in, rondo::dynamic::span out) const {
    const part& p = parts[static_cast<std::size_t>(rank)];
    const auto size = static_cast<int>(parts.size());
    const auto at = static_cast<int>(root);
    const rondo::dynamic::op op = what->operation;
    switch (kind) {
      case call::barrier: return mode.barrier();
      case call::broadcast: return mode.broadcast(out, at);
      case call::allreduce: return mode.allreduce(in, out, op);
      case call::reduce: return mode.reduce(in, out, at, op);
      case call::scan: return mode.scan(in, out, op);
      case call::exscan: return mode.exscan(in, out, op);
      case call::sendrecv: return mode.sendrecv(in, (rank + at) % size, out, (rank + size - at) % size, at % 2);
      case call::reduce_scatter: return mode.reduce_scatter(in, out, op);
      case call::allgather: return mode.allgather(in, out);
      case call::gather: return mode.gather(in, out, at);
      case call::scatter: return mode.scatter(in, out, at);
      case call::alltoall: return mode.alltoall(in, out);
      case call::reduce_scatterv: return mode.reduce_scatterv(in, out, p.in_counts, op);
      case call::allgatherv: return mode.allgatherv(in, out, p.in_counts);
      case call::gatherv: return mode.gatherv(in, out, p.in_counts, at);
      case call::scatterv: return mode.scatterv(in, out, p.in_counts, at);
      default: return mode.alltoallv(in, p.in_counts, out, p.out_counts);
    }
  }

  // The form with equal counts of a call that has counts for each rank, such as gather for gatherv.
  [[nodiscard]] call plain() const;

  call kind;
  const combination* what;
  std::size_t count, root;
  std::vector<part> parts;

 private:
  // How many elements of the input of `rank` lie before its share for `peer`.
  [[nodiscard]] std::size_t before(std::size_t rank, std::size_t peer) const;
  [[nodiscard]] oracle::bytes share(std::size_t from, std::size_t to) const;
  [[nodiscard]] oracle::bytes answer(std::size_t rank) const;
};

}  // namespace test
