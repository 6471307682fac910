// Packs a batch's small collectives of the same kind, type and operator into one call. An element's result does not
// depend on where it lies, so the bits are those of separate calls. Ranks that fuse differently have different
// signatures.
//
//   calls a, b, c on vectors    | a | b | c |          on shares    | a0 b0 c0 | a1 b1 c1 | a2 b2 c2 |
#pragma once

#include <algorithm>
#include <deque>
#include <rondo/engine/async/call_list.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// One collective as it runs, with the copies into and out of the fusion buffer. It points into its call_list.
struct fused_op {
  const queued_call* first;
  call_header header = first->header;
  coll_args args = first->args;
  std::vector<copy_args> packing{}, unpacking{};
};

inline constexpr std::size_t max_fused_bytes = 1 << 20;

// `get_buffer()` gives twice `max_fused_bytes`, which the fused calls use one after another. `emit` gets each call.
template <class GetBuffer, class Emit>
class fusion {
 public:
  // Only buffers of up to `limit` bytes are fused.
  fusion(const comm_impl& comm, std::uint64_t limit, GetBuffer get_buffer, Emit emit)
      : comm_{comm}, limit_{limit}, get_buffer_{std::move(get_buffer)}, emit_{std::move(emit)} {}

  void run(const std::deque<queued_call>& calls) {
    for (const queued_call& call : calls) {
      const std::size_t bytes = call.args.bytes() * rows(traits_of(call.header.kind).has_shares());
      // The header does not tell two kernels apart unless their elements are numbers.
      const bool has_own_kernel = traits_of(call.header.kind).reduces && call.header.type == datatype::opaque;
      const bool fusable = call.dispatch != nullptr && call.header.variant == call_variant::plain && !has_own_kernel &&
                           call.parts == nullptr;
      if (!fusable || calls.size() == 1 || bytes > limit_) {
        emit_(fused_op{&call});
        continue;
      }
      bucket& into = bucket_for(call);
      if (into.bytes + bytes > max_fused_bytes) flush(into);
      into.calls.push_back(&call);
      into.bytes += bytes;
    }
    for (bucket& each : buckets_) flush(each);
  }

 private:
  // Calls that can be fused with each other.
  struct bucket {
    const call_header* like;
    std::vector<const queued_call*> calls{};
    std::size_t bytes = 0;
  };

  bucket& bucket_for(const queued_call& call) {
    for (bucket& each : buckets_)
      if (each.like->shape() == call.header.shape() && each.like->element_size == call.header.element_size) return each;
    return buckets_.emplace_back(bucket{.like = &call.header});
  }

  // A buffer that holds every rank's share has a row for each rank.
  [[nodiscard]] std::size_t rows(bool holds_all) const {
    return holds_all ? static_cast<std::size_t>(comm_.size()) : 1;
  }

  // One copy for each call's part of each row. `make_copy` gets the call, the part's offset in the user's buffer, and
  // its place in `packed`.
  std::vector<copy_args> list_copies(const bucket& from, bool holds_all, std::byte* packed, auto make_copy) const {
    std::vector<copy_args> copies;
    copies.reserve(rows(holds_all) * from.calls.size());
    for (std::size_t row = 0; row < rows(holds_all); ++row)
      for (const queued_call* call : from.calls) {
        copies.push_back(make_copy(call->args, row * call->args.bytes(), packed));
        packed += call->args.bytes();
      }
    return copies;
  }

  void flush(bucket& full) {
    emit_(full.calls.size() == 1 ? fused_op{full.calls[0]} : fuse(full));
    full.calls.clear();
    full.bytes = 0;
  }

  fused_op fuse(const bucket& from) {
    fused_op fused{from.calls[0]};
    fused.header.variant = call_variant::fused;
    fused.header.count = 0;
    fused.args.count = 0;
    for (const queued_call* call : from.calls) {
      fused.header.count += call->header.count;
      fused.args.count += call->args.count;
      fused.header.digest = hash_combine(fused.header.digest, call->header.count);
    }
    const collective kind = fused.header.kind;
    const collective_traits& traits = traits_of(kind);
    const bool at_root = comm_.rank() == fused.header.root;
    const bool output_untouched =
        (kind == collective::broadcast && at_root) || (kind == collective::exscan && comm_.rank() == 0);
    std::byte* const in = get_buffer_();
    std::byte* const out = traits.has_shares() ? in + max_fused_bytes : in;
    fused.args.in = traits.reads(at_root) ? in : nullptr;
    fused.args.out = traits.writes(at_root) ? out : nullptr;
    if (traits.reads(at_root))
      fused.packing =
          list_copies(from, traits.all_in, in, [](const coll_args& args, std::size_t at, std::byte* packed) {
            return copy_args{packed, args.in + at, args.bytes()};
          });
    if (traits.writes(at_root) && !output_untouched)
      fused.unpacking =
          list_copies(from, traits.all_out, out, [](const coll_args& args, std::size_t at, const std::byte* packed) {
            return copy_args{args.out + at, packed, args.bytes()};
          });
    return fused;
  }

  const comm_impl& comm_;
  std::uint64_t limit_;
  GetBuffer get_buffer_;
  Emit emit_;
  std::vector<bucket> buckets_;
};

// Fuses calls whose buffers are in host memory.
void fuse_on_host(comm_impl& comm, const std::deque<queued_call>& calls, auto emit) {
  const auto get_buffer = [&] {
    if (!comm.fusion_space) comm.guarded([&] { comm.fusion_space = os::map_private(2 * max_fused_bytes); });
    return comm.fusion_space.get();
  };
  fusion{comm, comm.fusion_limit(), get_buffer, emit}.run(calls);
}

// The collectives of a prepared batch as they run, each with a place for its plan.
struct fused_calls {
  fused_calls(comm_impl& comm, std::deque<queued_call> given) : calls{std::move(given)} {
    fuse_on_host(comm, calls, [&](fused_op op) {
      op.args.kept_plan = &plans.emplace_back();
      ops.push_back(std::move(op));
    });
  }

  std::deque<queued_call> calls;
  std::vector<fused_op> ops;
  std::deque<cached_plan> plans;
};

void for_each_on_host(comm_impl& comm, const call_list& calls, auto action) {
  if (calls.fused) {
    std::ranges::for_each(calls.fused->ops, action);
  } else {
    fuse_on_host(comm, calls.collectives, action);
  }
}

// Tells the sequencer of calls on host memory that are about to be queued, for the sake of later calls on a GPU.
inline void predict_on_host(comm_impl& comm, const call_list& calls) {
  comm.mark_async();
  for_each_on_host(comm, calls, [&](const fused_op& call) { comm.predict_sequence(call.header); });
}

inline void run_on_host(comm_impl& comm, const call_list& calls) {
  for (const queued_call& call : calls.collectives) call.pack();
  for_each_on_host(comm, calls, [&](const fused_op& call) {
    if (call.first->dispatch == nullptr) return comm.skip(call.first->where);
    comm.perform(call.header, call.first->where, call.args.all_bytes(comm.size()), [&] {
      for (const copy_args& copy : call.packing) cpu::copy(copy.to, copy.from, copy.bytes);
      call.first->dispatch(comm, call.args);
      for (const copy_args& copy : call.unpacking) cpu::copy(copy.to, copy.from, copy.bytes);
    });
  });
  for (const queued_call& call : calls.collectives) call.unpack();
}

}  // namespace rondo::detail
