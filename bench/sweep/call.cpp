#include "call.hpp"

#include <algorithm>
#include <cstring>

namespace bench {

call::call(int rank, int size, const collective_kind& kind, const workload& w, std::size_t elements, int root,
           bool even_shares)
    : kind_{kind},
      w_{w},
      rank_{rank},
      size_{size},
      root_{root},
      uneven_{kind.uneven && !even_shares},
      share_{kind.all_in || kind.all_out ? elements / static_cast<std::size_t>(size_) : elements},
      mine_{share(rank_, rank_)},
      before_mine_{before(rank_, rank_)},
      all_{before(rank_, size_)} {
  for (int peer = 0; peer < size_; ++peer) counts_.push_back(share(rank_, peer));
}

// The length of `peer`'s share in `owner`'s buffer. Two ranks of an alltoallv send each other the same amount, so it
// can run in place.
std::size_t call::share(int owner, int peer) const {
  const int turn = peer + (kind_.id == collective::alltoall ? owner : 0);
  return uneven_ ? share_ * static_cast<std::size_t>(3 - (turn % 3)) / 3 : share_;
}

std::size_t call::before(int owner, int peer) const {
  std::size_t total = 0;
  for (int earlier = 0; earlier < peer; ++earlier) total += share(owner, earlier);
  return total;
}

std::size_t call::bytes() const { return (kind_.all_in || kind_.all_out ? all_ : mine_) * w_.element_size; }

std::span<std::byte> call::input(std::byte* base) const {
  const bool inside = in_place && kind_.all_out && !kind_.all_in;
  return {base + (inside ? before_mine_ * w_.element_size : 0), (kind_.all_in ? all_ : mine_) * w_.element_size};
}

std::span<std::byte> call::output(std::byte* base) const {
  const bool inside = in_place && kind_.all_in && !kind_.all_out;
  return {base + (inside ? before_mine_ * w_.element_size : 0), (kind_.all_out ? all_ : mine_) * w_.element_size};
}

std::vector<call::output_run> call::output_runs() const {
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
  std::vector<output_run> all;
  all.reserve(counts_.size());
  for (int peer = 0; peer < size_; ++peer)
    all.push_back({peer, 1, kind_.all_in ? before(peer, rank_) : 0, share(rank_, peer)});
  return all;
}

std::uint64_t call::count_wrong(const std::byte* at, int seed) const {
  const std::size_t width = w_.element_size;
  std::uint64_t wrong = 0;
  for (const output_run& o : output_runs()) {
    pattern unit = w_.expected(o.first, o.ranks, seed);
    // NOLINTNEXTLINE(modernize-use-ranges): hipcc 5 cannot compile that one
    std::rotate(unit.begin(), unit.begin() + static_cast<std::ptrdiff_t>(o.from % period * width), unit.end());
    for (std::size_t left = o.count * width, bytes = 0; left != 0; left -= bytes, at += bytes) {
      bytes = std::min(unit.size(), left);
      if (std::memcmp(at, unit.data(), bytes) == 0) continue;
      for (std::size_t i = 0; i < bytes; i += width) wrong += std::memcmp(at + i, &unit[i], width) != 0 ? 1U : 0U;
    }
  }
  return wrong;
}

}  // namespace bench
