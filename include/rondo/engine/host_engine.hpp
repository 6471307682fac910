// Runs the calls of a communicator whose ranks all share a window, and keeps track of the memory that they allocate
// together.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <memory>
#include <rondo/control/sharing.hpp>
#include <rondo/engine/direct_collectives.hpp>
#include <rondo/engine/relayed_collectives.hpp>
#include <rondo/engine/staged_collectives.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <vector>

namespace rondo::detail {

class host_engine {
 public:
  [[gnu::cold]] explicit host_engine(window shared)
      : window_{std::move(shared)},
        sources_(static_cast<std::size_t>(window_.size())),
        buffers_(sources_.size()),
        one_shot_limit_{one_shot_limit(sources_.size())},
        largest_element_{window_.capacity() / sources_.size() / cache_line * cache_line} {}

  // False if a schedule must do it instead. `forced` is automatic, or a window's algorithm.
  template <collective Kind>
  bool run(const work& task, algorithm forced) {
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

  // False unless all ranks' buffers are from `allocate`, and are best read where they lie.
  template <collective Kind>
  bool run_in_place(const work& task, algorithm forced) {
    if constexpr (Kind == collective::allreduce || Kind == collective::broadcast) {
      if (allocations_ == 0 || task.bytes() < direct_threshold || forced == algorithm::one_shot) return false;
      if (!compare_buffers(Kind == collective::broadcast ? task.out : task.in, task)) return false;
      Kind == collective::broadcast ? direct_broadcast(window_, task, buffers_, task.root)
                                    : direct_allreduce(window_, task, buffers_, sources_);
      return true;
    }
    return false;
  }

  // Every rank's share lies in one region that all map. Returns this rank's.
  [[gnu::cold]] os::mapping allocate(std::size_t bytes, sharing& memory) {
    bytes = round_up(std::max<std::size_t>(bytes, 1), largest_page);
    std::size_t total = 0;
    std::size_t offset = 0;
    gather(bytes, [&](std::size_t rank, std::size_t share) {
      if (std::cmp_equal(rank, window_.rank())) offset = total;
      total += share;
    });
    const os::mapping whole = memory.share(window_.ranks(), total, window_.watch().members);

    // Freeing a share returns its pages at once, although the peers still have them mapped.
    os::mapping share{whole.get() + offset, [region = whole, bytes, born = os::birthmark{}](std::byte* first) mutable {
                        if (!born.inherited()) ::madvise(first, bytes, MADV_REMOVE);
                        region.reset();  // now, and not when the last weak pointer goes
                      }};
    std::erase_if(regions_, [](const shared_region& r) { return r.alive.expired(); });
    regions_.push_back({.id = ++allocations_, .first = whole.get(), .bytes = total, .alive = share});
    return share;
  }

  void withdraw() { window_.withdraw(); }

 private:
  static constexpr std::size_t largest_page = 64 << 10;

  // Below this, staging costs less than asking where the buffers are and waiting for their readers.
  static constexpr std::size_t direct_threshold = 256 << 10;

  struct shared_region {
    std::uint64_t id;
    const std::byte* first;
    std::size_t bytes;
    std::weak_ptr<std::byte> alive;
  };

  struct whereabouts {
    std::uint64_t region = 0;  // none
    std::uint64_t offset = 0;
  };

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

  [[nodiscard]] whereabouts find(const std::byte* data, std::size_t bytes) const {
    for (const shared_region& r : regions_) {
      const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(r.first);
      if (offset < r.bytes && bytes <= r.bytes - offset && !r.alive.expired())
        return {.region = r.id, .offset = offset};
    }
    return {};
  }

  // A rank may have freed any region but those that its own buffers lie in, so all must be using the same ones. Any
  // mixture is still right, by staging. If true, `buffers_` is filled.
  [[gnu::noinline]] bool compare_buffers(const std::byte* in, const work& task) {
    const std::array mine{find(in, task.bytes()), find(task.out, task.bytes())};
    bool alike = mine[0].region != 0 && mine[1].region != 0;
    gather(mine, [&](std::size_t rank, const std::array<whereabouts, 2>& theirs) {
      alike &= theirs[0].region == mine[0].region && theirs[1].region == mine[1].region;
      if (alike)
        buffers_[rank] = {in - mine[0].offset + theirs[0].offset, task.out - mine[1].offset + theirs[1].offset};
    });
    return alike;
  }

  window window_;
  std::vector<operand> sources_;  // by rank, like buffers_
  std::vector<peer_buffers> buffers_;
  std::size_t one_shot_limit_, largest_element_;
  std::vector<shared_region> regions_;
  std::uint64_t allocations_ = 0;
};

}  // namespace rondo::detail
