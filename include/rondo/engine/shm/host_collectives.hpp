// Runs the calls of a communicator whose ranks all share a window, and keeps track of the memory that they allocate
// together.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <rondo/control/shm_bootstrap.hpp>
#include <rondo/engine/shm/allocations.hpp>
#include <rondo/engine/shm/allreduce.hpp>
#include <rondo/engine/shm/exchange_collectives.hpp>
#include <rondo/engine/shm/zero_copy.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <vector>

namespace rondo::detail {

class host_engine {
 public:
  [[gnu::cold]] host_engine(shm_workspace shared, bool crowded)
      : window_{std::move(shared)},
        sources_(static_cast<std::size_t>(window_.size())),
        buffers_(sources_.size()),
        one_shot_limit_{one_shot_limit(sources_.size(), crowded)},
        largest_element_{window_.capacity() / sources_.size() / cache_line * cache_line} {}

  // False if a schedule must do it instead. `forced` is automatic, or a window's algorithm.
  template <collective Kind>
  bool run(const coll_args& task, algorithm forced) {
    if (traits_of(Kind).reduces && task.element_size > largest_element_)
      return false;  // a slot holds one for each rank
    const bool small = forced == algorithm::automatic ? task.bytes() <= one_shot_limit_ : forced == algorithm::one_shot;
    if constexpr (Kind == collective::barrier) {
      window_.finish(exchange(window_, nullptr, 0, sources_));
    } else if constexpr (Kind == collective::broadcast) {
      staged_broadcast(window_, task, task.root);
    } else if constexpr (Kind == collective::allreduce) {
      small ? one_shot_allreduce(window_, task, sources_) : two_shot_reduction(window_, task, sources_);
    } else if constexpr (Kind == collective::reduce) {
      small ? relayed_reduction(window_, task, sources_) : two_shot_reduction(window_, task, sources_);
    } else if constexpr (traits_of(Kind).reduces) {
      // A scan's last rank reads n-1 vectors here, and two in the direct schedule.
      if (!traits_of(Kind).has_shares() && !small && forced == algorithm::automatic && window_.size() > 4) return false;
      relayed_reduction(window_, task, sources_);
    } else {
      relayed_move(window_, task, sources_);
    }
    return true;
  }

  // False unless all ranks' buffers are from `allocate`, and are best used where they lie.
  template <collective Kind>
  bool run_in_place(const coll_args& task, algorithm forced) {
    if constexpr (Kind == collective::allreduce || Kind == collective::broadcast)
      return allocated_.any() && task.bytes() >= direct_threshold && forced != algorithm::one_shot &&
             try_direct<Kind>(task);
    return false;
  }

  // Every rank's share lies in one region that all map. Returns this rank's.
  [[gnu::cold]] os::mapping allocate(std::size_t bytes, shm_bootstrap& memory) {
    bytes = round_up(std::max<std::size_t>(bytes, 1), largest_page);
    std::size_t total = 0;
    std::size_t offset = 0;
    std::size_t limit = os::file_size_limit();
    struct wish {
      std::size_t share, file_size_limit;
    };
    gather(wish{bytes, limit}, [&](std::size_t rank, const wish& theirs) {
      if (std::cmp_equal(rank, window_.rank())) offset = total;
      total += theirs.share;
      limit = std::min(limit, theirs.file_size_limit);
    });
    if (!allocated_.has_room(total, limit))
      allocated_.start_file(memory.share(window_.ranks(), total, window_.waiter().comm));
    return allocated_.add(total, offset, bytes);
  }

  void withdraw() { window_.withdraw(); }

 private:
  static constexpr std::size_t largest_page = 64 << 10;

  // Below this, staging costs less than asking where the buffers are and waiting for their readers.
  static constexpr std::size_t direct_threshold = 4 << 10;

  template <class Value>
  void gather(const Value& mine, auto visit) {
    const std::uint64_t step = exchange(window_, reinterpret_cast<const std::byte*>(&mine), sizeof mine, sources_);
    for (std::size_t rank = 0; rank < sources_.size(); ++rank) {
      Value theirs;
      std::memcpy(&theirs, sources_[rank].data, sizeof theirs);
      visit(rank, theirs);
    }
    window_.finish(step);
  }

  // Once this rank has said where its output lies, a peer may write to it however late that peer is.
  template <collective Kind>
  [[gnu::noinline]] bool try_direct(const coll_args& task) try {
    if (!compare_buffers(Kind == collective::broadcast ? task.out : task.in, task)) return false;
    Kind == collective::broadcast ? direct_broadcast(window_, task, buffers_, task.root)
                                  : direct_allreduce(window_, task, buffers_, sources_);
    return true;
  } catch (...) {
    allocated_.take_back(task.out, task.bytes());
    throw;
  }

  // A rank may have freed any region but those that its own buffers lie in, so all must be using the same ones. Any
  // mixture is still right, by staging. If true, `buffers_` is filled.
  bool compare_buffers(const std::byte* in, const coll_args& task) {
    const std::array mine{allocated_.find(in, task.bytes()), allocated_.find(task.out, task.bytes())};
    bool alike = mine[0].region != 0 && mine[1].region != 0;
    const std::byte* const inputs = alike ? allocated_.start_of_region(in, task.bytes()) : nullptr;
    std::byte* const outputs = alike ? allocated_.start_of_region(task.out, task.bytes()) : nullptr;
    gather(mine, [&](std::size_t rank, const std::array<whereabouts, 2>& theirs) {
      alike &= theirs[0].region == mine[0].region && theirs[1].region == mine[1].region;
      if (alike) buffers_[rank] = {inputs + theirs[0].offset, outputs + theirs[1].offset};
    });
    buffers_[static_cast<std::size_t>(window_.rank())] = {in, task.out};
    return alike;
  }

  shm_workspace window_;
  std::vector<operand> sources_;  // by rank, like buffers_
  std::vector<peer_buffers> buffers_;
  std::size_t one_shot_limit_, largest_element_;
  allocations allocated_;
};

}  // namespace rondo::detail
