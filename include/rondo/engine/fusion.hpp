// Packs a bundle's small collectives that are alike into one. An element's fold does not depend on where it lies, so
// the bits are those of separate calls. All ranks fuse alike, or the signature tells.
//
//   a vector    | a | b | c |                shares    | a0 b0 c0 | a1 b1 c1 | a2 b2 c2 |
#pragma once

#include <algorithm>
#include <rondo/engine/bundle.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// One collective as it runs, with the copies before and after it. It points into its bundle.
struct errand {
  const order* first;
  call made = first->made;
  work task = first->task;
  std::vector<copy_order> packing{}, unpacking{};
};

inline constexpr std::size_t most_fused_bytes = 1 << 20;

// `space()` gives twice `most_fused_bytes`, which one errand after another uses. `take` gets each errand in turn.
template <class Space, class Take>
class fusion {
 public:
  fusion(const session& s, Space space, Take take) : session_{s}, space_{std::move(space)}, take_{std::move(take)} {}

  void run(const std::deque<order>& all) {
    for (const order& o : all) {
      const std::size_t bytes = o.task.bytes() * rows(traits_of(o.made.kind).has_shares());
      const bool fusable = o.dispatch != nullptr && o.made.made_of == form::plain && o.op == nullptr;
      if (!fusable || all.size() == 1 || bytes > session_.fusion_limit()) {
        take_(errand{&o});
        continue;
      }
      auto open = std::ranges::find_if(packs_, [&](const pack& p) {
        return p.first->made.shape() == o.made.shape() && p.first->made.element_size == o.made.element_size;
      });
      pack& p = open != packs_.end() ? *open : packs_.emplace_back(pack{.first = &o});
      if (p.bytes + bytes > most_fused_bytes) flush(p);
      p.members.push_back(&o);
      p.bytes += bytes;
    }
    for (pack& p : packs_) flush(p);
  }

 private:
  struct pack {
    const order* first;
    std::vector<const order*> members{};
    std::size_t bytes = 0;
  };

  [[nodiscard]] std::size_t rows(bool holds_all) const {
    return holds_all ? static_cast<std::size_t>(session_.size()) : 1;
  }

  // A copy for each member's part of each row, which `make` gets with its place in `packed`.
  std::vector<copy_order> walk(const pack& p, bool holds_all, std::byte* packed, auto make) const {
    std::vector<copy_order> all;
    all.reserve(rows(holds_all) * p.members.size());
    for (std::size_t row = 0; row < rows(holds_all); ++row)
      for (const order* o : p.members) {
        all.push_back(make(o->task, row * o->task.bytes(), packed));
        packed += o->task.bytes();
      }
    return all;
  }

  void flush(pack& p) {
    take_(p.members.size() == 1 ? errand{p.members[0]} : fuse(p));
    p.members.clear();
    p.bytes = 0;
  }

  errand fuse(const pack& p) {
    errand e{p.members[0]};
    e.made.made_of = form::fused;
    e.made.count = e.task.count = 0;
    for (const order* o : p.members) {
      e.made.count += o->made.count;
      e.task.count += o->task.count;
      e.made.digest = roll_in(e.made.digest, o->made.count);
    }
    const collective kind = e.made.kind;
    const collective_traits& is = traits_of(kind);
    const bool at_root = session_.rank() == e.made.root;
    const bool unchanged =
        (kind == collective::broadcast && at_root) || (kind == collective::exscan && session_.rank() == 0);
    std::byte* const in = space_();
    std::byte* const out = is.has_shares() ? in + most_fused_bytes : in;
    e.task.in = is.reads(at_root) ? in : nullptr;
    e.task.out = is.writes(at_root) ? out : nullptr;
    if (is.reads(at_root))
      e.packing = walk(p, is.all_in, in, [](const work& t, std::size_t at, std::byte* to) {
        return copy_order{to, t.in + at, t.bytes()};
      });
    if (is.writes(at_root) && !unchanged)
      e.unpacking = walk(p, is.all_out, out, [](const work& t, std::size_t at, const std::byte* from) {
        return copy_order{t.out + at, from, t.bytes()};
      });
    return e;
  }

  const session& session_;
  Space space_;
  Take take_;
  std::vector<pack> packs_;
};

// For buffers in host memory. It is a template so that only a program that needs it compiles it.
void run_on_host(std::same_as<session> auto& s, const std::deque<order>& all) {
  const auto space = [&] {
    if (!s.fusion_space) s.guarded([&] { s.fusion_space = os::map_private(2 * most_fused_bytes); });
    return s.fusion_space.get();
  };
  const auto take = [&](const errand& e) {
    if (e.first->dispatch == nullptr) return s.skip(e.first->where);
    s.perform(e.made, e.first->where, e.task.all_bytes(s.size()), [&] {
      for (const copy_order& c : e.packing) cpu::copy(c.to, c.from, c.bytes);
      (s.*e.first->dispatch)(e.task, nullptr);
      for (const copy_order& c : e.unpacking) cpu::copy(c.to, c.from, c.bytes);
    });
  };
  fusion{s, space, take}.run(all);
}

}  // namespace rondo::detail
