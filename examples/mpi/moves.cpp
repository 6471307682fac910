// The collectives that only move data. They move bytes, whose number is the same however a rank describes them.
#include <numeric>

#include "collectives.hpp"

namespace rondo_mpi {
namespace {

std::vector<std::uint64_t> lengths_of(const shares& all) {
  std::vector<std::uint64_t> lengths;
  lengths.reserve(all.size());
  for (const part& each : all) lengths.push_back(each.bytes());
  return lengths;
}

// In MPI only the root knows them.
std::vector<std::uint64_t> lengths_at_root(const link& on, const shares& all, int root) {
  std::vector<std::uint64_t> lengths = lengths_of(all);
  lengths.resize(static_cast<std::size_t>(on.size));
  check_rondo(rondo_broadcast(on.world(), lengths.data(), lengths.size(), RONDO_UINT64, root, nullptr));
  return lengths;
}

std::uint64_t before_mine(const link& on, const std::vector<std::uint64_t>& lengths) {
  return std::reduce(lengths.begin(), lengths.begin() + on.rank);
}

// rondo takes one length for both of a rank's buffers, and would run past the shorter.
void require_length(const link& on, std::uint64_t given, std::uint64_t share) {
  if (given != share)
    throw failure{"rondo: rank " + std::to_string(on.rank) + " has a buffer of " + std::to_string(given) +
                  " bytes for a share of " + std::to_string(share)};
}

part all_shares(const link& on, const part& one) { return one.slice(0, one.count * on.size); }

// The root's own share may be MPI_IN_PLACE.
bool valid_beside(const part& mine, bool has_all) { return mine.valid() || (has_all && mine.in_place()); }

}  // namespace

bool barrier(link& on) {
  if (!on.join()) return false;
  check_rondo(rondo_barrier(on.world(), nullptr));
  return true;
}

bool broadcast(link& on, const part& data, int root) {
  if (!data.valid() || !on.has(root) || !on.join()) return false;
  const packed bytes{on, data};
  if (on.rank == root) bytes.load();
  check_rondo(rondo_broadcast(on.world(), bytes.data(), bytes.bytes(), RONDO_BYTE, root, nullptr));
  if (on.rank != root) bytes.store();
  return true;
}

bool gather(link& on, const part& in, const part& out, std::optional<int> root) {
  const bool gets = root.value_or(on.rank) == on.rank;
  if (!on.has(root.value_or(0)) || (gets && !out.valid()) || !valid_beside(in, gets) || !on.join()) return false;
  const part sent = in.in_place() ? part{} : in;
  const part received = gets ? all_shares(on, out) : part{};
  const packed mine{on, sent};
  const packed all{on, received};
  const std::uint64_t share = gets ? out.bytes() : mine.bytes();
  if (!in.in_place()) require_length(on, mine.bytes(), share);
  const std::byte* const from =
      in.in_place() ? all.load(out.slice(on.rank * out.count, out.count), share * static_cast<unsigned>(on.rank))
                    : mine.load();
  check_rondo(root ? rondo_gather(on.world(), from, all.data(), share, RONDO_BYTE, *root, nullptr)
                   : rondo_allgather(on.world(), from, all.data(), share, RONDO_BYTE, nullptr));
  all.store();
  return true;
}

bool gatherv(link& on, const part& in, const shares& out, std::optional<int> root) {
  const bool gets = root.value_or(on.rank) == on.rank;
  if (!on.has(root.value_or(0)) || (gets && out.empty()) || !valid_beside(in, gets) || !on.join()) return false;
  const auto me = static_cast<std::size_t>(on.rank);
  const part sent = in.in_place() ? part{} : in;
  const packed mine{on, sent};
  const packed all{on, out};
  const std::vector<std::uint64_t> lengths = root ? lengths_at_root(on, out, *root) : lengths_of(out);
  if (!in.in_place()) require_length(on, mine.bytes(), lengths[me]);
  const std::byte* const from = in.in_place() ? all.load(out[me], before_mine(on, lengths)) : mine.load();
  check_rondo(root ? rondo_gatherv(on.world(), from, all.data(), lengths.data(), RONDO_BYTE, *root, nullptr)
                   : rondo_allgatherv(on.world(), from, all.data(), lengths.data(), RONDO_BYTE, nullptr));
  all.store();
  return true;
}

bool scatter(link& on, const part& in, const part& out, int root) {
  const bool gives = root == on.rank;
  if (!on.has(root) || (gives && !in.valid()) || !valid_beside(out, gives) || !on.join()) return false;
  const part sent = gives ? all_shares(on, in) : part{};
  const part received = out.in_place() ? part{} : out;
  const packed all{on, sent};
  const packed mine{on, received};
  const std::uint64_t share = gives ? in.bytes() : mine.bytes();
  if (!out.in_place()) require_length(on, mine.bytes(), share);
  std::byte* const to = out.in_place() ? all.data() + (share * static_cast<unsigned>(root)) : mine.data();
  check_rondo(rondo_scatter(on.world(), all.load(), to, share, RONDO_BYTE, root, nullptr));
  mine.store();
  return true;
}

bool scatterv(link& on, const shares& in, const part& out, int root) {
  const bool gives = root == on.rank;
  if (!on.has(root) || (gives && in.empty()) || !valid_beside(out, gives) || !on.join()) return false;
  const part received = out.in_place() ? part{} : out;
  const packed all{on, in};
  const packed mine{on, received};
  const std::vector<std::uint64_t> lengths = lengths_at_root(on, in, root);
  if (!out.in_place()) require_length(on, mine.bytes(), lengths[static_cast<std::size_t>(on.rank)]);
  std::byte* const to = out.in_place() ? all.data() + before_mine(on, lengths) : mine.data();
  check_rondo(rondo_scatterv(on.world(), all.load(), to, lengths.data(), RONDO_BYTE, root, nullptr));
  mine.store();
  return true;
}

bool alltoall(link& on, const part& in, const part& out) {
  if (!out.valid() || !valid_beside(in, true) || !on.join()) return false;
  const part sent = in.in_place() ? part{} : all_shares(on, in);
  const part received = all_shares(on, out);
  const packed from{on, sent};
  const packed to{on, received};
  if (!in.in_place()) require_length(on, in.bytes(), out.bytes());
  check_rondo(
      rondo_alltoall(on.world(), (in.in_place() ? to : from).load(), to.data(), out.bytes(), RONDO_BYTE, nullptr));
  to.store();
  return true;
}

bool alltoallv(link& on, const std::optional<shares>& in, const shares& out) {
  if (out.empty() || (in && in->empty()) || !on.join()) return false;
  const packed from{on, in ? std::span<const part>{*in} : std::span<const part>{}};
  const packed to{on, out};
  check_rondo(rondo_alltoallv(on.world(), (in ? from : to).load(), lengths_of(in ? *in : out).data(), to.data(),
                              lengths_of(out).data(), RONDO_BYTE, nullptr));
  to.store();
  return true;
}

}  // namespace rondo_mpi
