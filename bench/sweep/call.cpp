#include "call.hpp"

#include <algorithm>
#include <cstring>

namespace bench {

call::call(rondo::communicator& world, const collective_kind& kind, const workload& w, std::size_t elements, int root)
    : world_{world},
      kind_{kind},
      w_{w},
      rank_{world.rank()},
      size_{world.size()},
      root_{root},
      share_{kind.all_in || kind.all_out ? elements / static_cast<std::size_t>(size_) : elements},
      mine_{share(rank_, rank_)},
      before_mine_{before(rank_, rank_)},
      all_{before(rank_, size_)} {
  for (int peer = 0; peer < size_; ++peer) counts_.push_back(share(rank_, peer));
}

// In `owner`'s buffer of all shares. Two ranks of an alltoallv send each other the same amount, so it can run in place.
std::size_t call::share(int owner, int peer) const {
  const int turn = peer + (kind_.id == collective::alltoall ? owner : 0);
  return kind_.uneven ? share_ * static_cast<std::size_t>(3 - (turn % 3)) / 3 : share_;
}

std::size_t call::before(int owner, int peer) const {
  std::size_t total = 0;
  for (int earlier = 0; earlier < peer; ++earlier) total += share(owner, earlier);
  return total;
}

std::size_t call::bytes() const { return (kind_.all_in || kind_.all_out ? all_ : mine_) * w_.element_size; }

std::span<std::byte> call::input(std::byte* room) const {
  const bool inside = in_place && kind_.all_out && !kind_.all_in;
  return {room + (inside ? before_mine_ * w_.element_size : 0), (kind_.all_in ? all_ : mine_) * w_.element_size};
}

std::span<std::byte> call::output(std::byte* room) const {
  const bool inside = in_place && kind_.all_in && !kind_.all_out;
  return {room + (inside ? before_mine_ * w_.element_size : 0), (kind_.all_out ? all_ : mine_) * w_.element_size};
}

void call::run(std::byte* input_room, std::byte* output_room) const {
  const std::span<std::byte> source = input(input_room);
  const std::span<std::byte> target = output(output_room);
  const rondo::dynamic::const_span in{source.data(), kind_.all_in ? all_ : mine_, w_.element};
  const rondo::dynamic::span out{target.data(), kind_.all_out ? all_ : mine_, w_.element};
  const rondo::dynamic::op op = w_.operation;
  const bool v = kind_.uneven;
  switch (kind_.id) {
    case collective::barrier: return world_.barrier();
    case collective::broadcast:
      // Out of place it includes the root's own copy, as in nccl-tests.
      if (!in_place && rank_ == root_) std::ranges::copy(source, target.begin());
      return world_.broadcast(out, root_);
    case collective::allreduce: return world_.allreduce(in, out, op);
    case collective::reduce: return world_.reduce(in, out, root_, op);
    case collective::scan: return world_.scan(in, out, op);
    case collective::exscan: return world_.exscan(in, out, op);
    case collective::sendrecv: return world_.sendrecv(in, (rank_ + 1) % size_, out, (rank_ + size_ - 1) % size_);
    case collective::reduce_scatter:
      return v ? world_.reduce_scatterv(in, out, counts_, op) : world_.reduce_scatter(in, out, op);
    case collective::allgather: return v ? world_.allgatherv(in, out, counts_) : world_.allgather(in, out);
    case collective::gather: return v ? world_.gatherv(in, out, counts_, root_) : world_.gather(in, out, root_);
    case collective::scatter: return v ? world_.scatterv(in, out, counts_, root_) : world_.scatter(in, out, root_);
    case collective::alltoall: return v ? world_.alltoallv(in, counts_, out, counts_) : world_.alltoall(in, out);
  }
}

std::vector<call::origin> call::origins() const {
  if (kind_.rooted && rank_ != root_ && (kind_.reduces || kind_.all_out)) return {};
  switch (kind_.id) {
    case collective::broadcast: return {{root_, 1, 0, mine_}};
    case collective::allreduce:
    case collective::reduce: return {{0, size_, 0, mine_}};
    case collective::scan: return {{0, rank_ + 1, 0, mine_}};
    case collective::exscan: return {{0, std::max(rank_, 1), 0, rank_ == 0 ? 0 : mine_}};
    case collective::sendrecv: return {{(rank_ + size_ - 1) % size_, 1, 0, mine_}};
    case collective::reduce_scatter: return {{0, size_, before_mine_, mine_}};
    case collective::scatter: return {{root_, 1, before_mine_, mine_}};
    default: break;
  }
  std::vector<origin> all;
  all.reserve(counts_.size());
  for (int peer = 0; peer < size_; ++peer)
    all.push_back({peer, 1, kind_.all_in ? before(peer, rank_) : 0, share(rank_, peer)});
  return all;
}

std::uint64_t call::count_wrong(std::byte* output_room, int salt) const {
  const std::size_t width = w_.element_size;
  const std::byte* at = output(output_room).data();
  std::uint64_t wrong = 0;
  for (const origin& o : origins()) {
    pattern unit = w_.expected(o.first, o.ranks, salt);
    std::ranges::rotate(unit, unit.begin() + static_cast<std::ptrdiff_t>(o.from % period * width));
    for (std::size_t left = o.count * width, bytes = 0; left != 0; left -= bytes, at += bytes) {
      bytes = std::min(unit.size(), left);
      if (std::memcmp(at, unit.data(), bytes) == 0) continue;
      for (std::size_t i = 0; i < bytes; i += width) wrong += std::memcmp(at + i, &unit[i], width) != 0 ? 1U : 0U;
    }
  }
  return wrong;
}

}  // namespace bench
