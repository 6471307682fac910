// A libFuzzer target for the frames of a data stream. Each buffer is an allocation of just its size, and is freed when
// its communicator is cancelled, so the sanitizer sees any byte that goes astray.
#include <list>
#include <rondo/transport/protocol/recv_queue.hpp>

#include "input.hpp"

namespace {

using namespace rondo::detail;
using rondo::transport::transfer;

// It reads every byte that it is given to write.
class scripted_stream final : public rondo::detail::byte_stream {
 public:
  os::io_result write(std::span<iovec> buffers) override {
    return walk(buffers, max_bytes_per_call, [&](char& c) { digest += c; });
  }
  os::io_result read(std::span<iovec> buffers) override {
    std::size_t used = 0;
    walk(buffers, std::min(max_bytes_per_call, coming.size()), [&](char& c) { c = coming[used++]; });
    coming.erase(0, used);
    return used;
  }
  void watch(os::poll_set& /*set*/, bool /*to_read*/, bool /*to_write*/) override {}
  [[nodiscard]] bool delivered() const override { return true; }

  std::string coming, digest;
  std::size_t max_bytes_per_call = 100;

 private:
  static std::size_t walk(std::span<iovec> buffers, std::size_t limit, auto visit) {
    std::size_t done = 0;
    for (const iovec& buffer : buffers)
      for (std::size_t i = 0; i < buffer.iov_len && done < limit; ++i, ++done)
        visit(static_cast<char*>(buffer.iov_base)[i]);
    return done;
  }
};

struct posted {
  std::uint64_t communicator;
  std::vector<std::byte> bytes;
  transfer item;
};

// Few values, so that frames and receives often match.
rondo::transport::envelope read_label(fuzz::input& in) {
  const unsigned bits = in.byte();
  return {.communicator = bits & 1,
          .tag = (bits >> 1) & 1,
          .signature = (bits >> 2) & 1,
          .bytes = std::uint64_t{in.byte()}};
}

std::string read_frame(fuzz::input& in) {
  const unsigned bits = in.byte();
  const frame header{.label = read_label(in),
                     .kind = static_cast<frame::type>(bits % 8),
                     .rts_id = (bits / 8) % 4,
                     .returned = {bits >> 7, (bits >> 6) & 1}};
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr credit allowance{.bytes = 200, .messages = 3};
  fuzz::input in{data, size};
  scripted_stream link;
  std::list<posted> all;
  send_queue replies{allowance};
  recv_queue receives{allowance, replies};
  try {
    while (in) {
      const unsigned how = in.byte();
      if (how % 8 < 2) {
        const rondo::transport::envelope label = read_label(in);
        posted& p = all.emplace_back(posted{label.communicator, std::vector<std::byte>(label.bytes), {.label = label}});
        p.item.data = p.bytes.data();
        if (how % 8 == 0) {
          receives.receive(p.item);
        } else {
          replies.send(p.item);
        }
      } else if (how % 8 == 2) {
        const std::uint64_t communicator = (how / 8) % 2;
        replies.cancel(communicator);
        receives.cancel(communicator);
        all.remove_if([&](const posted& p) { return p.communicator == communicator; });
      } else if (how % 8 == 3) {
        link.max_bytes_per_call = 1 + in.byte();
        replies.push(link);
      } else {
        link.coming += how % 8 == 4   ? std::string{in.piece()}
                       : how % 8 == 5 ? std::string(in.byte(), 'x')
                                      : read_frame(in);
        receives.pull(link);
      }
    }
    receives.lose();
    replies.lose();
    for (const posted& p : all) fuzz::require(p.item.state != transfer::status::pending);
  } catch (const rondo::error& refusal) {
    fuzz::require(refusal.code() == rondo::errc::transport);
  }
  return 0;
}
