// Runs a bundle's collectives, with small ones that are alike packed into one. An element's fold does not depend on
// where it lies, so the bits are those of separate calls. All ranks fuse alike, or the signature tells.
//
//   a vector    | a | b | c |                shares    | a0 b0 c0 | a1 b1 c1 | a2 b2 c2 |
#pragma once

#include <algorithm>
#include <rondo/device/cpu.hpp>
#include <rondo/engine/bundle.hpp>
#include <vector>

namespace rondo::detail {

template <class Device>
class fusion {
 public:
  explicit fusion(session& s) : session_{s} {}

  void run(const std::deque<order>& all) {
    for (const order& o : all) {
      const std::size_t bytes = o.task.bytes() * rows(traits_of(o.made.kind).has_shares());
      const bool fusable = o.dispatch != nullptr && o.made.made_of == form::plain && o.op == nullptr;
      if (!fusable || all.size() == 1 || bytes > session_.fusion_limit()) {
        run_alone(o);
        continue;
      }
      auto open = std::ranges::find_if(packs_, [&](const pack& p) {
        return p.first->made.shape() == o.made.shape() && p.first->made.element_size == o.made.element_size;
      });
      pack& p = open != packs_.end() ? *open : packs_.emplace_back(pack{.first = &o});
      if (p.bytes + bytes > most_bytes) flush(p);
      p.members.push_back(&o);
      p.bytes += bytes;
    }
    for (pack& p : packs_) flush(p);
  }

 private:
  static constexpr std::size_t most_bytes = 1 << 20;

  struct pack {
    const order* first;
    std::vector<const order*> members{};
    std::size_t bytes = 0;
  };

  [[nodiscard]] std::size_t rows(bool holds_all) const {
    return holds_all ? static_cast<std::size_t>(session_.size()) : 1;
  }

  void run_alone(const order& o) {
    if (o.dispatch == nullptr) return session_.skip(o.where);
    session_.perform(o.made, o.where, [&] { (session_.*o.dispatch)(o.task); });
  }

  // Gives `move` each member's part of each row, and its place in `packed`.
  void walk(const pack& p, bool holds_all, std::byte* packed, auto move) const {
    for (std::size_t row = 0; row < rows(holds_all); ++row)
      for (const order* o : p.members) {
        move(o->task, row * o->task.bytes(), packed);
        packed += o->task.bytes();
      }
  }

  void flush(pack& p) {
    p.members.size() == 1 ? run_alone(*p.members[0]) : run_fused(p);
    p.members.clear();
    p.bytes = 0;
  }

  void run_fused(const pack& p) {
    call made = p.first->made;
    work task = p.first->task;
    made.made_of = form::fused;
    made.count = task.count = 0;
    for (const order* o : p.members) {
      made.count += o->made.count;
      task.count += o->task.count;
      made.digest = roll_in(made.digest, o->made.count);
    }
    const collective kind = made.kind;
    const collective_traits& is = traits_of(kind);
    const bool at_root = session_.rank() == made.root;
    const bool unchanged =
        (kind == collective::broadcast && at_root) || (kind == collective::exscan && session_.rank() == 0);
    session_.perform(made, p.members[0]->where, [&] {
      if (!session_.fusion_space) session_.fusion_space = os::map_private(2 * most_bytes);
      std::byte* const in = session_.fusion_space.get();
      std::byte* const out = is.has_shares() ? in + most_bytes : in;
      task.in = is.reads(at_root) ? in : nullptr;
      task.out = is.writes(at_root) ? out : nullptr;
      if (is.reads(at_root))
        walk(p, is.all_in, in,
             [](const work& t, std::size_t at, std::byte* to) { copy_on(Device{}, to, t.in + at, t.bytes()); });
      (session_.*p.first->dispatch)(task);
      if (is.writes(at_root) && !unchanged)
        walk(p, is.all_out, out,
             [](const work& t, std::size_t at, std::byte* from) { copy_on(Device{}, t.out + at, from, t.bytes()); });
    });
  }

  session& session_;
  std::vector<pack> packs_;
};

}  // namespace rondo::detail
