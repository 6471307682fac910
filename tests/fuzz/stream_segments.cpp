// A libFuzzer target for what a resumable stream reads from its subflows, while connections come and go. Each buffer
// that it borrows is freed as soon as it gives that back, so the sanitizer sees any later use.
#include <list>
#include <rondo/wire/stream/resumable_stream.hpp>

#include "input.hpp"

namespace {

using namespace rondo::detail;
using fuzz::require;

struct lent_buffer {
  std::vector<std::byte> bytes;
  std::uint64_t end;
};

// Its numbers lie near the stream's own, so that many pass the checks.
wire::segment_header read_header(fuzz::input& in, const wire::resumable_stream& stream) {
  return {.offset = stream.received() + 1 - (in.byte() % 32),
          .acknowledged = stream.acknowledged() + (stream.unacknowledged() * in.byte() / 250),
          .bytes = in.byte(),
          .next_subflow = static_cast<std::uint16_t>(in.byte() % 64 == 1 ? in.byte() : in.byte() % 2),
          .flags = static_cast<std::uint16_t>(in.byte())};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static std::vector<std::byte> sink(1 << 20);
  wire::page_pool pool;
  wire::resumable_stream stream{pool, true};
  std::array<os::descriptor, 2> peers;
  std::list<lent_buffer> lent;
  try {
    fuzz::input in{data, size};
    for (int turn = 0; in && turn < 200; ++turn) {
      const unsigned how = in.byte();
      os::descriptor& peer = peers.at(how >> 7);
      if (how % 8 == 0) {
        auto [near, far] = fuzz::socket_pair();
        const wire::connection_key key{.generation = stream.generation() + (how / 8 % 3) - 1};
        if (stream.attach({key, wire::secure_socket{std::move(near)}}, how >> 7)) peer = std::move(far);
      } else if (how % 8 == 1) {
        const wire::segment_header header = read_header(in, stream);
        os::send_some(peer, &header, sizeof header);
      } else if (how % 8 == 2) {
        const std::string_view bytes = in.piece();
        os::send_some(peer, bytes.data(), bytes.size());
      } else if (how % 8 == 3) {
        std::vector<std::byte> bytes(1 + (std::size_t{in.byte()} << (how / 8 % 11)));
        const iovec buffer{bytes.data(), bytes.size()};
        if (stream.write({&buffer, 1}) != 0)
          lent.push_back({std::move(bytes), stream.acknowledged() + stream.unacknowledged()});
      } else if (how % 8 == 4) {
        std::vector<std::byte> bytes(1 + in.byte());
        const iovec buffer{bytes.data(), bytes.size()};
        const std::uint64_t before = stream.received();
        require(stream.read({&buffer, 1}) == stream.received() - before);
      } else if (how % 8 == 5) {
        stream.acknowledge();
        for (bool moved = false; !lent.empty() && stream.release(lent.front().end, moved);) lent.pop_front();
      } else if (how % 8 == 6) {
        os::receive_some(peer, sink.data(), sink.size());
      } else {
        stream.copy_borrowed();
        lent.clear();
      }
    }
  } catch (const rondo::error& refusal) {
    require(refusal.code() == rondo::errc::transport);
  }
  return 0;
}
