// The shared-memory stages of a communicator whose ranks are all on one host, and the arrays that they allocate
// together.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <rondo/control/shm_bootstrap.hpp>
#include <rondo/engine/plan/plan.hpp>
#include <rondo/engine/shm/allocations.hpp>
#include <rondo/engine/shm/allreduce.hpp>
#include <rondo/engine/shm/broadcast.hpp>
#include <rondo/engine/shm/single_pass_collectives.hpp>
#include <rondo/engine/shm/uneven_gather.hpp>
#include <rondo/engine/shm/zero_copy.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class host_collectives {
 public:
  explicit host_collectives(shm_workspace workspace)
      : shm_{std::move(workspace)}, sources_(static_cast<std::size_t>(shm_.size())), buffers_(sources_.size()) {}

  // Runs a plan's only stage, which is shm_one_shot, shm_two_shot or shm_broadcast.
  template <collective Kind>
  [[gnu::always_inline]] void run(stage_kind which, const coll_args& args) {
    if constexpr (Kind == collective::allreduce || Kind == collective::reduce) {
      if (which == stage_kind::shm_two_shot) {
        two_shot_reduction(shm_, args, sources_);
        return;
      }
    }
    if constexpr (Kind == collective::barrier) {
      shm_.finish(post_and_collect(shm_, nullptr, 0, sources_));
    } else if constexpr (Kind == collective::broadcast) {
      broadcast_through_slots(shm_, args, args.root);
    } else if constexpr (Kind == collective::allreduce) {
      one_shot_allreduce(shm_, args, sources_);
    } else if constexpr (traits_of(Kind).reduces) {
      reduce_by_exchange(shm_, args, sources_);
    } else if (Kind == collective::gather && args.pairwise) {
      uneven_gather{shm_, args}.run();
    } else {
      move_by_exchange(shm_, args);
    }
  }

  // Collective. Runs an allreduce or a broadcast and returns true, if all ranks' buffers are from `allocate`.
  [[gnu::noinline]] bool try_zero_copy(const coll_args& args) try {
    const bool is_broadcast = args.kind == collective::broadcast;
    if (!locate_buffers(is_broadcast ? args.out : args.in, args)) return false;
    if (is_broadcast) {
      zero_copy_broadcast(shm_, args, buffers_);
    } else {
      zero_copy_allreduce(shm_, args, buffers_, sources_);
    }
    return true;
  } catch (...) {
    // This rank has said where its output lies, so a slow peer may still write there after the call has thrown.
    allocations_.make_private(args.out, args.bytes());
    throw;
  }

  // Collective. All ranks' arrays lie in one region, which all of them map. Returns this rank's array.
  [[gnu::cold]] os::mapping allocate(std::size_t bytes, shm_bootstrap& bootstrap) {
    constexpr std::size_t largest_page = 64 << 10;
    bytes = round_up(std::max<std::size_t>(bytes, 1), largest_page);
    std::size_t total = 0;
    std::size_t offset = 0;
    std::size_t limit = os::file_size_limit();
    struct array_request {
      std::size_t bytes, file_size_limit;
    };
    allgather(array_request{bytes, limit}, [&](std::size_t rank, const array_request& theirs) {
      if (std::cmp_equal(rank, shm_.rank())) offset = total;
      total += theirs.bytes;
      limit = std::min(limit, theirs.file_size_limit);
    });
    if (!allocations_.has_room(total, limit))
      allocations_.start_file(bootstrap.share(shm_.ranks(), total, shm_.waiter().comm));
    return allocations_.add(total, offset, bytes);
  }

  [[nodiscard]] bool has_allocations() const { return allocations_.any(); }

  bool are_all_ready(interval patience) { return shm_.are_all_ready(patience); }

  void revoke() { shm_.revoke(); }

 private:
  // Calls `visit(rank, value)` with every rank's value.
  template <class Value>
  void allgather(const Value& mine, auto visit) {
    const std::uint64_t step = post_and_collect(shm_, reinterpret_cast<const std::byte*>(&mine), sizeof mine, sources_);
    for (std::size_t rank = 0; rank < sources_.size(); ++rank) {
      Value theirs;
      std::memcpy(&theirs, sources_[rank].data, sizeof theirs);
      visit(rank, theirs);
    }
    shm_.finish(step);
  }

  // Fills `buffers_`, and returns whether all ranks' inputs lie in one region and all outputs in one. Nothing less will
  // do, since a rank may have unmapped any region but those of its own buffers.
  bool locate_buffers(const std::byte* in, const coll_args& args) {
    const std::array mine{allocations_.find(in, args.bytes()), allocations_.find(args.out, args.bytes())};
    bool same_regions = mine[0].region != 0 && mine[1].region != 0;
    const std::byte* const inputs = same_regions ? allocations_.start_of_region(in, args.bytes()) : nullptr;
    std::byte* const outputs = same_regions ? allocations_.start_of_region(args.out, args.bytes()) : nullptr;
    allgather(mine, [&](std::size_t rank, const std::array<region_offset, 2>& theirs) {
      same_regions &= theirs[0].region == mine[0].region && theirs[1].region == mine[1].region;
      if (same_regions) buffers_[rank] = {inputs + theirs[0].offset, outputs + theirs[1].offset};
    });
    buffers_[static_cast<std::size_t>(shm_.rank())] = {in, args.out};
    return same_regions;
  }

  shm_workspace shm_;
  std::vector<operand> sources_;  // by rank, like buffers_
  std::vector<mapped_buffers> buffers_;
  allocations allocations_;
};

}  // namespace rondo::detail
