// The collectives that only move data. They move bytes, whose number is the same however a rank describes them.
#include <numeric>

#include "collectives.hpp"

namespace rondo_mpi {
namespace {

std::vector<std::uint64_t> lengths_of(const shares& all) {
  std::vector<std::uint64_t> lengths;
  lengths.reserve(all.size());
  for (const typed_buffer& each : all) lengths.push_back(each.bytes());
  return lengths;
}

// rondo needs the lengths on every rank, and in MPI only the root knows them.
std::vector<std::uint64_t> lengths_at_root(const attached_comm& comm, const shares& all, int root) {
  std::vector<std::uint64_t> lengths = lengths_of(all);
  lengths.resize(static_cast<std::size_t>(comm.size));
  check_rondo(rondo_broadcast(comm.handle(), lengths.data(), lengths.size(), RONDO_UINT64, root, nullptr));
  return lengths;
}

std::uint64_t before_mine(const attached_comm& comm, const std::vector<std::uint64_t>& lengths) {
  return std::reduce(lengths.begin(), lengths.begin() + comm.rank);
}

// rondo takes one length for both of a rank's buffers, and would run past the shorter.
void require_length(const attached_comm& comm, std::uint64_t given, std::uint64_t share) {
  if (given != share)
    throw failure{"rondo: rank " + std::to_string(comm.rank) + " has a buffer of " + std::to_string(given) +
                  " bytes for a share of " + std::to_string(share)};
}

typed_buffer all_shares(const attached_comm& comm, const typed_buffer& one) {
  return one.slice(0, one.count * comm.size);
}

// The root's own share may be MPI_IN_PLACE.
bool valid_or_in_place(const typed_buffer& mine, bool has_all) { return mine.valid() || (has_all && mine.in_place()); }

}  // namespace

bool barrier(attached_comm& comm) {
  if (!comm.join()) return false;
  check_rondo(rondo_barrier(comm.handle(), nullptr));
  return true;
}

bool broadcast(attached_comm& comm, const typed_buffer& data, int root) {
  if (!data.valid() || !comm.has(root) || !comm.join()) return false;
  const packed_buffer bytes{comm, data};
  if (comm.rank == root) bytes.load();
  check_rondo(rondo_broadcast(comm.handle(), bytes.data(), bytes.bytes(), RONDO_BYTE, root, nullptr));
  if (comm.rank != root) bytes.store();
  return true;
}

bool gather(attached_comm& comm, const typed_buffer& in, const typed_buffer& out, std::optional<int> root) {
  const bool receives = root.value_or(comm.rank) == comm.rank;
  if (!comm.has(root.value_or(0)) || (receives && !out.valid()) || !valid_or_in_place(in, receives) || !comm.join())
    return false;
  const typed_buffer sent = in.in_place() ? typed_buffer{} : in;
  const typed_buffer received = receives ? all_shares(comm, out) : typed_buffer{};
  const packed_buffer mine{comm, sent};
  const packed_buffer all{comm, received};
  const std::uint64_t share = receives ? out.bytes() : mine.bytes();
  if (!in.in_place()) require_length(comm, mine.bytes(), share);
  const std::byte* const from =
      in.in_place() ? all.load(out.slice(comm.rank * out.count, out.count), share * static_cast<unsigned>(comm.rank))
                    : mine.load();
  check_rondo(root ? rondo_gather(comm.handle(), from, all.data(), share, RONDO_BYTE, *root, nullptr)
                   : rondo_allgather(comm.handle(), from, all.data(), share, RONDO_BYTE, nullptr));
  all.store();
  return true;
}

bool gatherv(attached_comm& comm, const typed_buffer& in, const shares& out, std::optional<int> root) {
  const bool receives = root.value_or(comm.rank) == comm.rank;
  if (!comm.has(root.value_or(0)) || (receives && out.empty()) || !valid_or_in_place(in, receives) || !comm.join())
    return false;
  const auto me = static_cast<std::size_t>(comm.rank);
  const typed_buffer sent = in.in_place() ? typed_buffer{} : in;
  const packed_buffer mine{comm, sent};
  const packed_buffer all{comm, out};
  const std::vector<std::uint64_t> lengths = root ? lengths_at_root(comm, out, *root) : lengths_of(out);
  if (!in.in_place()) require_length(comm, mine.bytes(), lengths[me]);
  const std::byte* const from = in.in_place() ? all.load(out[me], before_mine(comm, lengths)) : mine.load();
  check_rondo(root ? rondo_gatherv(comm.handle(), from, all.data(), lengths.data(), RONDO_BYTE, *root, nullptr)
                   : rondo_allgatherv(comm.handle(), from, all.data(), lengths.data(), RONDO_BYTE, nullptr));
  all.store();
  return true;
}

bool scatter(attached_comm& comm, const typed_buffer& in, const typed_buffer& out, int root) {
  const bool is_root = root == comm.rank;
  if (!comm.has(root) || (is_root && !in.valid()) || !valid_or_in_place(out, is_root) || !comm.join()) return false;
  const typed_buffer sent = is_root ? all_shares(comm, in) : typed_buffer{};
  const typed_buffer received = out.in_place() ? typed_buffer{} : out;
  const packed_buffer all{comm, sent};
  const packed_buffer mine{comm, received};
  const std::uint64_t share = is_root ? in.bytes() : mine.bytes();
  if (!out.in_place()) require_length(comm, mine.bytes(), share);
  std::byte* const to = out.in_place() ? all.data() + (share * static_cast<unsigned>(root)) : mine.data();
  check_rondo(rondo_scatter(comm.handle(), all.load(), to, share, RONDO_BYTE, root, nullptr));
  mine.store();
  return true;
}

bool scatterv(attached_comm& comm, const shares& in, const typed_buffer& out, int root) {
  const bool is_root = root == comm.rank;
  if (!comm.has(root) || (is_root && in.empty()) || !valid_or_in_place(out, is_root) || !comm.join()) return false;
  const typed_buffer received = out.in_place() ? typed_buffer{} : out;
  const packed_buffer all{comm, in};
  const packed_buffer mine{comm, received};
  const std::vector<std::uint64_t> lengths = lengths_at_root(comm, in, root);
  if (!out.in_place()) require_length(comm, mine.bytes(), lengths[static_cast<std::size_t>(comm.rank)]);
  std::byte* const to = out.in_place() ? all.data() + before_mine(comm, lengths) : mine.data();
  check_rondo(rondo_scatterv(comm.handle(), all.load(), to, lengths.data(), RONDO_BYTE, root, nullptr));
  mine.store();
  return true;
}

bool alltoall(attached_comm& comm, const typed_buffer& in, const typed_buffer& out) {
  if (!out.valid() || !valid_or_in_place(in, true) || !comm.join()) return false;
  const typed_buffer sent = in.in_place() ? typed_buffer{} : all_shares(comm, in);
  const typed_buffer received = all_shares(comm, out);
  const packed_buffer from{comm, sent};
  const packed_buffer to{comm, received};
  if (!in.in_place()) require_length(comm, in.bytes(), out.bytes());
  check_rondo(
      rondo_alltoall(comm.handle(), (in.in_place() ? to : from).load(), to.data(), out.bytes(), RONDO_BYTE, nullptr));
  to.store();
  return true;
}

bool alltoallv(attached_comm& comm, const std::optional<shares>& in, const shares& out) {
  if (out.empty() || (in && in->empty()) || !comm.join()) return false;
  const packed_buffer from{comm, in ? std::span<const typed_buffer>{*in} : std::span<const typed_buffer>{}};
  const packed_buffer to{comm, out};
  check_rondo(rondo_alltoallv(comm.handle(), (in ? from : to).load(), lengths_of(in ? *in : out).data(), to.data(),
                              lengths_of(out).data(), RONDO_BYTE, nullptr));
  to.store();
  return true;
}

}  // namespace rondo_mpi
