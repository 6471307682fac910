// Packs a bundle's small collectives that are alike into one. An element's fold does not depend on where it lies, so
// the bits are those of separate calls. All ranks fuse alike, or the signature tells.
//
//   a vector    | a | b | c |                shares    | a0 b0 c0 | a1 b1 c1 | a2 b2 c2 |
#pragma once

#include <algorithm>
#include <rondo/engine/async/op_group.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// One collective as it runs, with the copies before and after it. It points into its bundle.
struct fused_op {
  const queued_call* first;
  call_header made = first->made;
  coll_args task = first->task;
  std::vector<copy_args> packing{}, unpacking{};
};

inline constexpr std::size_t max_fused_bytes = 1 << 20;

// `space()` gives twice `max_fused_bytes`, which one errand after another uses. `take` gets each errand in turn.
template <class Space, class Take>
class fusion {
 public:
  fusion(const comm_impl& s, Space space, Take take) : comm_{s}, space_{std::move(space)}, take_{std::move(take)} {}

  void run(const std::deque<queued_call>& all) {
    for (const queued_call& o : all) {
      const std::size_t bytes = o.task.bytes() * rows(traits_of(o.made.kind).has_shares());
      const bool fusable = o.dispatch != nullptr && o.made.variant == call_variant::plain && o.op == nullptr;
      if (!fusable || all.size() == 1 || bytes > comm_.fusion_limit()) {
        take_(fused_op{&o});
        continue;
      }
      auto open = std::ranges::find_if(packs_, [&](const pack& p) {
        return p.first->made.shape() == o.made.shape() && p.first->made.element_size == o.made.element_size;
      });
      pack& p = open != packs_.end() ? *open : packs_.emplace_back(pack{.first = &o});
      if (p.bytes + bytes > max_fused_bytes) flush(p);
      p.members.push_back(&o);
      p.bytes += bytes;
    }
    for (pack& p : packs_) flush(p);
  }

 private:
  struct pack {
    const queued_call* first;
    std::vector<const queued_call*> members{};
    std::size_t bytes = 0;
  };

  [[nodiscard]] std::size_t rows(bool holds_all) const {
    return holds_all ? static_cast<std::size_t>(comm_.size()) : 1;
  }

  // A copy for each member's part of each row, which `make` gets with its place in `packed`.
  std::vector<copy_args> walk(const pack& p, bool holds_all, std::byte* packed, auto make) const {
    std::vector<copy_args> all;
    all.reserve(rows(holds_all) * p.members.size());
    for (std::size_t row = 0; row < rows(holds_all); ++row)
      for (const queued_call* o : p.members) {
        all.push_back(make(o->task, row * o->task.bytes(), packed));
        packed += o->task.bytes();
      }
    return all;
  }

  void flush(pack& p) {
    take_(p.members.size() == 1 ? fused_op{p.members[0]} : fuse(p));
    p.members.clear();
    p.bytes = 0;
  }

  fused_op fuse(const pack& p) {
    fused_op e{p.members[0]};
    e.made.variant = call_variant::fused;
    e.made.count = e.task.count = 0;
    for (const queued_call* o : p.members) {
      e.made.count += o->made.count;
      e.task.count += o->task.count;
      e.made.digest = hash_combine(e.made.digest, o->made.count);
    }
    const collective kind = e.made.kind;
    const collective_traits& is = traits_of(kind);
    const bool at_root = comm_.rank() == e.made.root;
    const bool unchanged =
        (kind == collective::broadcast && at_root) || (kind == collective::exscan && comm_.rank() == 0);
    std::byte* const in = space_();
    std::byte* const out = is.has_shares() ? in + max_fused_bytes : in;
    e.task.in = is.reads(at_root) ? in : nullptr;
    e.task.out = is.writes(at_root) ? out : nullptr;
    if (is.reads(at_root))
      e.packing = walk(p, is.all_in, in, [](const coll_args& t, std::size_t at, std::byte* to) {
        return copy_args{to, t.in + at, t.bytes()};
      });
    if (is.writes(at_root) && !unchanged)
      e.unpacking = walk(p, is.all_out, out, [](const coll_args& t, std::size_t at, const std::byte* from) {
        return copy_args{t.out + at, from, t.bytes()};
      });
    return e;
  }

  const comm_impl& comm_;
  Space space_;
  Take take_;
  std::vector<pack> packs_;
};

// For buffers in host memory. It is a template so that only a program that needs it compiles it.
void run_on_host(std::same_as<comm_impl> auto& s, const std::deque<queued_call>& all) {
  const auto space = [&] {
    if (!s.fusion_space) s.guarded([&] { s.fusion_space = os::map_private(2 * max_fused_bytes); });
    return s.fusion_space.get();
  };
  const auto take = [&](const fused_op& e) {
    if (e.first->dispatch == nullptr) return s.skip(e.first->where);
    s.perform(e.made, e.first->where, e.task.all_bytes(s.size()), [&] {
      for (const copy_args& c : e.packing) cpu::copy(c.to, c.from, c.bytes);
      (s.*e.first->dispatch)(e.task);
      for (const copy_args& c : e.unpacking) cpu::copy(c.to, c.from, c.bytes);
    });
  };
  fusion{s, space, take}.run(all);
}

}  // namespace rondo::detail
