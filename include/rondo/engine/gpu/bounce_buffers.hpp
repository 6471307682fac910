// Sends and receives of GPU memory. A transport takes a message whole, so each that it cannot take from the GPU passes
// through a copy in host memory.
#pragma once

#include <cstddef>
#include <memory>
#include <rondo/engine/p2p/p2p_op.hpp>
#include <span>
#include <vector>

namespace rondo::detail::gpu {

class bounce_buffers {
 public:
  // Points the messages at the host's copies.
  explicit bounce_buffers(std::span<p2p_pair> pairs) {
    for (p2p_pair& p : pairs)
      for (p2p_op* const m : {&p.receive, &p.send}) {
        p2p_args* const o = &m->order;
        const std::size_t bytes = o->data.count * o->data.element_size;
        if (o->peer == no_rank || bytes == 0 || !m->where.on_host()) continue;
        std::byte* const copy = copies_.emplace_back(static_cast<std::byte*>(::operator new(bytes))).get();
        o->sends ? outgoing.push_back({copy, o->data.bytes(), bytes})
                 : incoming.push_back({o->data.bytes(), copy, bytes});
        o->data.data = copy;
      }
  }

  std::vector<copy_args> outgoing, incoming;

 private:
  struct deleter {
    void operator()(std::byte* first) const { ::operator delete(first); }
  };

  std::vector<std::unique_ptr<std::byte, deleter>> copies_;
};

}  // namespace rondo::detail::gpu
