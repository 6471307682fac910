// The collectives that only move data. They move bytes, whose number is the same however a rank describes them.
#include <algorithm>
#include <cstring>

#include "collectives.hpp"

namespace rondo_mpi {
namespace {

using one_buffer = std::span<const typed_buffer>;

one_buffer only_if(bool is_significant, const typed_buffer& buffer) { return {&buffer, is_significant ? 1U : 0U}; }

typed_buffer all_shares(const attached_comm& comm, const typed_buffer& one) {
  return one.slice(0, one.count * comm.size);
}

// The root's own share may be MPI_IN_PLACE.
bool valid_or_in_place(const typed_buffer& mine, bool has_all) { return mine.valid() || (has_all && mine.in_place()); }

// MPI libraries let a broadcast's receivers expect more than is sent, and programs rely on that. So the root's length
// goes first, in a header, and decides the route. A short broadcast's data fits into the header too. Programs repeat
// their lengths, so after two broadcasts of one length the header has room for that, if copying it twice costs less
// than a second message.
class broadcast_header {
 public:
  explicit broadcast_header(const attached_comm& comm) : side_{*comm.side}, bytes_{side_.broadcast_header} {
    if (bytes_.empty()) bytes_.resize(cache_line_payload);
  }

  [[nodiscard]] std::span<std::byte> room() const { return std::span{bytes_}.subspan(sizeof(std::uint64_t)); }

  // Returns the root's length.
  std::uint64_t exchange(std::uint64_t length, int root) {
    std::memcpy(bytes_.data(), &length, sizeof length);
    side_.ranks->broadcast(bytes_, root, {});
    std::memcpy(&length, bytes_.data(), sizeof length);
    return length;
  }

  void prepare_next(std::uint64_t length) {
    const bool repeats = std::exchange(side_.last_broadcast, length) == length;
    const std::uint64_t whole = sizeof length + length;
    if (repeats && whole == bytes_.size()) return;
    const auto is_worth_it = [&] {
      return length <= (side_.ranks->local_size() == side_.ranks->size() ? 1U << 10 : 64U << 10);
    };
    bytes_.resize(repeats && whole > cache_line_payload && is_worth_it() ? whole : cache_line_payload);
  }

 private:
  static constexpr std::size_t cache_line_payload = 48;  // what shared memory passes in one cache line

  rondo_side& side_;
  std::vector<std::byte>& bytes_;
};

// The first `length` bytes of `data`, as whole elements if that is possible.
typed_buffer front_of(const typed_buffer& data, std::uint64_t length) {
  const auto size = static_cast<std::uint64_t>(data.info.size);
  return data.slice(0, static_cast<MPI_Count>((length + size - 1) / size));
}

bool broadcast_whole(call& now, const typed_buffer& data, std::uint64_t length, int root) {
  const bool is_root = now.comm.rank == root;
  if (!now.takes({length}) || !now.stage(only_if(is_root, data), only_if(!is_root, data))) return false;
  if (length < data.bytes()) now.out().load();
  const rondo::dynamic::span bytes = (is_root ? now.in() : now.out()).part(0, length);
  return now.run([&](auto&& ranks) { return ranks.broadcast(bytes, root, {}); });
}

}  // namespace

bool barrier(call& now) {
  return now.takes({0}) && (now.blocks() || now.stage({}, {})) &&
         now.run([](auto&& ranks) { return ranks.barrier({}); });
}

bool broadcast(call& now, const typed_buffer& data, int root) {
  if (!data.valid() || !now.comm.has(root)) return false;
  if (!now.blocks()) return broadcast_whole(now, data, data.bytes(), root);
  if (!now.comm.side->has_lower_latency) return false;

  broadcast_header header{now.comm};
  const std::span<std::byte> room = header.room();
  const bool is_root = now.comm.rank == root;
  staged_buffer& own = now.in();
  const bool copies = !is_plain({&data, 1}, {});
  if (is_root && data.bytes() <= room.size()) {
    own.stage({&data, 1}, copies, now.comm.tag, false);
    own.load();
    std::memcpy(room.data(), own.all().data, data.bytes());
  }
  const std::uint64_t length = header.exchange(data.bytes(), root);
  if (length > data.bytes()) throw failure{"a broadcast is longer than a receiver's buffer", MPI_ERR_TRUNCATE};
  const typed_buffer used = length == data.bytes() ? data : front_of(data, length);
  if (!is_root && length <= room.size()) {
    own.stage({&used, 1}, copies, now.comm.tag, false);
    if (length < used.bytes()) own.load();
    std::memcpy(const_cast<void*>(own.all().data), room.data(), length);
    own.store();
  }
  header.prepare_next(length);
  return length <= room.size() || broadcast_whole(now, used, length, root);
}

bool gather(call& now, const typed_buffer& in, const typed_buffer& out, std::optional<int> root) {
  const attached_comm& comm = now.comm;
  const bool receives = root.value_or(comm.rank) == comm.rank;
  if (!comm.has(root.value_or(0)) || (receives && !out.valid()) || !valid_or_in_place(in, receives)) return false;
  const std::uint64_t share = receives ? out.bytes() : in.bytes();
  if (!now.takes({share}) || !now.stage(only_if(!in.in_place(), in), only_if(receives, all_shares(comm, out))))
    return false;
  if (in.in_place()) now.out().load();
  const auto mine = in.in_place() ? now.out().part(share * static_cast<unsigned>(comm.rank), share) : now.in().all();
  return now.run([&, to = now.out().all()](auto&& ranks) {
    return root ? ranks.gather(mine, to, *root, {}) : ranks.allgather(mine, to, std::source_location{});
  });
}

bool gatherv(call& now, const typed_buffer& in, const shares& out, std::optional<int> root) {
  const attached_comm& comm = now.comm;
  const bool receives = root.value_or(comm.rank) == comm.rank;
  const std::optional<std::uint64_t> longest = out.longest();
  if (!comm.has(root.value_or(0)) || (receives && !longest) || !valid_or_in_place(in, receives) ||
      !now.takes({longest.value_or(0)}) || !now.stage(only_if(!in.in_place(), in), out.into(comm.side->out_shares)))
    return false;
  const staged_buffer& all = now.out();
  if (in.in_place()) all.load();
  const auto mine = in.in_place() ? all.share(comm.rank) : now.in().all();
  return now.run([&](auto&& ranks) {
    return all.with_counts([&](const auto& counts) {
      return root ? ranks.gatherv(mine, all.all(), counts, *root, {}) : ranks.allgatherv(mine, all.all(), counts, {});
    });
  });
}

bool scatter(call& now, const typed_buffer& in, const typed_buffer& out, int root) {
  const bool is_root = root == now.comm.rank;
  if (!now.comm.has(root) || (is_root && !in.valid()) || !valid_or_in_place(out, is_root)) return false;
  const std::uint64_t share = is_root ? in.bytes() : out.bytes();
  if (!now.takes({share}) || !now.stage(only_if(is_root, all_shares(now.comm, in)), only_if(!out.in_place(), out)))
    return false;
  const auto mine = out.in_place() ? now.in().part(share * static_cast<unsigned>(root), share) : now.out().all();
  return now.run([&, from = now.in().all()](auto&& ranks) { return ranks.scatter(from, mine, root, {}); });
}

bool scatterv(call& now, const shares& in, const typed_buffer& out, int root) {
  const bool is_root = root == now.comm.rank;
  const std::optional<std::uint64_t> longest = in.longest();
  if (!now.comm.has(root) || (is_root && !longest) || !valid_or_in_place(out, is_root) ||
      !now.takes({longest.value_or(0)}) || !now.stage(in.into(now.comm.side->in_shares), only_if(!out.in_place(), out)))
    return false;
  const staged_buffer& all = now.in();
  const auto mine = out.in_place() ? all.share(root) : now.out().all();
  return now.run([&](auto&& ranks) {
    return all.with_counts([&](const auto& counts) { return ranks.scatterv(all.all(), mine, counts, root, {}); });
  });
}

bool alltoall(call& now, const typed_buffer& in, const typed_buffer& out) {
  if (!out.valid() || !valid_or_in_place(in, true) || !now.takes({out.bytes()}) ||
      !now.stage(only_if(!in.in_place(), all_shares(now.comm, in)), only_if(true, all_shares(now.comm, out))))
    return false;
  if (in.in_place()) now.out().load();
  return now.run([from = (in.in_place() ? now.out() : now.in()).all(), to = now.out().all()](auto&& ranks) {
    return ranks.alltoall(from, to, std::source_location{});
  });
}

bool alltoallv(call& now, const std::optional<shares>& in, const shares& out) {
  const std::optional<std::uint64_t> longest = out.longest();
  if (!longest || !now.takes({*longest}) || (in && !in->longest()) ||
      !now.stage(in.value_or(shares{}).into(now.comm.side->in_shares), out.into(now.comm.side->out_shares)))
    return false;
  const staged_buffer& from = in ? now.in() : now.out();
  const staged_buffer& to = now.out();
  if (!in) to.load();
  return now.run([&](auto&& ranks) {
    return from.with_counts([&](const auto& sent) {
      return to.with_counts(
          [&](const auto& received) { return ranks.alltoallv(from.all(), sent, to.all(), received, {}); });
    });
  });
}

}  // namespace rondo_mpi
