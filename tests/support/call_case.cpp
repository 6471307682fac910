#include "support/call_case.hpp"

#include <algorithm>

namespace test {

call_case::call_case(call which, const combination& how, std::size_t elements, std::size_t ranks, std::size_t from,
                     std::mt19937_64& random)
    : kind{which}, what{&how}, count{elements}, root{from}, parts(ranks) {
  const call even = plain();
  std::vector<std::vector<std::size_t>> shares(ranks,
                                               std::vector<std::size_t>(ranks, count));  // by sender and receiver
  for (std::size_t a = 0; a < ranks && kind >= call::reduce_scatterv; ++a)
    for (std::size_t b = 0; b < ranks; ++b) {
      shares[a][b] = random() % 4 == 0 ? 0 : random() % (count + 1);
      if (even != call::alltoall && a > 0) shares[a][b] = shares[0][b];
      if (kind == call::alltoallv_in_place && b < a) shares[a][b] = shares[b][a];
    }
  const bool all_in = even == call::reduce_scatter || even == call::scatter || even == call::alltoall;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    part& p = parts[rank];
    p.in_counts = shares[rank];
    for (std::size_t peer = 0; peer < ranks; ++peer) p.out_counts.push_back(shares[peer][all_in ? rank : peer]);
    p.input = oracle::random_elements(how.type, all_in ? before(rank, ranks) : shares[rank][rank], random());
    if (even >= call::reduce_scatter && even != call::alltoall) p.offset = before(rank, rank) * how.size;
  }
  oracle::bytes result;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    part& p = parts[rank];
    if (even != call::allreduce || rank == 0) result = answer(rank);
    p.expected = result;
    p.output_bytes = result.size();
    if (((even == call::reduce || even == call::gather) && rank != root) || (even == call::exscan && rank == 0) ||
        even == call::barrier)
      p.expected.reset();
  }
}

call call_case::plain() const {
  constexpr int apart = static_cast<int>(call::reduce_scatterv) - static_cast<int>(call::reduce_scatter);
  return kind < call::reduce_scatterv ? kind
                                      : std::min(static_cast<call>(static_cast<int>(kind) - apart), call::alltoall);
}

std::size_t call_case::before(std::size_t rank, std::size_t peer) const {
  std::size_t total = 0;
  for (std::size_t i = 0; i < peer; ++i) total += parts[rank].in_counts[i];
  return total;
}

oracle::bytes call_case::share(std::size_t from, std::size_t to) const {
  const auto first = parts[from].input.begin() + static_cast<std::ptrdiff_t>(before(from, to) * what->size);
  return {first, first + static_cast<std::ptrdiff_t>(parts[from].in_counts[to] * what->size)};
}

oracle::bytes call_case::answer(std::size_t rank) const {
  const call even = plain();
  if (even == call::barrier || even == call::broadcast) return parts[root].input;
  if (even == call::sendrecv) return parts[(rank + parts.size() - root) % parts.size()].input;
  if (even == call::scatter) return share(root, rank);
  if (even == call::reduce && rank != root) return parts[rank].input;
  std::vector<oracle::bytes> all;
  all.reserve(parts.size());
  for (std::size_t peer = 0; peer < parts.size(); ++peer)
    all.push_back(even == call::reduce_scatter || even == call::alltoall ? share(peer, rank) : parts[peer].input);
  if (even == call::scan || even == call::exscan)
    all.resize(std::max<std::size_t>(rank + (even == call::scan ? 1 : 0), 1));
  if (even <= call::reduce_scatter) return oracle::reduce(what->type, what->op, all);
  oracle::bytes joined;
  for (const oracle::bytes& one : all) joined.insert(joined.end(), one.begin(), one.end());
  return joined;
}

}  // namespace test
