// A libFuzzer target for the frames of a data stream. Each buffer is an allocation of just its size, and is freed when
// its communicator is cancelled, so the sanitizer sees any byte that goes astray.
#include <list>
#include <rondo/transport/stream/recv_queue.hpp>

#include "input.hpp"

namespace {

using namespace rondo::detail;
using rondo::transport::transfer;

// It reads every byte that it is given to write.
class scripted_pipe final : public rondo::detail::pipe {
 public:
  os::io_result write(std::span<iovec> pieces) override {
    return walk(pieces, appetite, [&](char& c) { digest += c; });
  }
  os::io_result read(std::span<iovec> pieces) override {
    std::size_t used = 0;
    walk(pieces, std::min(appetite, coming.size()), [&](char& c) { c = coming[used++]; });
    coming.erase(0, used);
    return used;
  }
  void watch(os::poll_set& /*set*/, bool /*to_read*/, bool /*to_write*/) override {}
  [[nodiscard]] bool delivered() const override { return true; }

  std::string coming, digest;
  std::size_t appetite = 100;

 private:
  static std::size_t walk(std::span<iovec> pieces, std::size_t limit, auto visit) {
    std::size_t done = 0;
    for (const iovec& piece : pieces)
      for (std::size_t i = 0; i < piece.iov_len && done < limit; ++i, ++done)
        visit(static_cast<char*>(piece.iov_base)[i]);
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
  const frame head{.label = read_label(in),
                   .kind = static_cast<frame::type>(bits % 8),
                   .offer = (bits / 8) % 4,
                   .returned = {bits >> 7, (bits >> 6) & 1}};
  return {reinterpret_cast<const char*>(&head), sizeof head};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr credit allowance{.bytes = 200, .messages = 3};
  fuzz::input in{data, size};
  const bool fed = in.byte() % 2 != 0;
  scripted_pipe line;
  std::list<posted> all;
  outbox replies{allowance};
  inbox box{allowance, replies};
  try {
    while (in) {
      const unsigned how = in.byte();
      if (how % 8 < 2) {
        const rondo::transport::envelope label = read_label(in);
        posted& p = all.emplace_back(posted{label.communicator, std::vector<std::byte>(label.bytes), {.label = label}});
        p.item.data = p.bytes.data();
        how % 8 == 0 ? box.receive(p.item) : replies.send(p.item);
      } else if (how % 8 == 2) {
        const std::uint64_t communicator = (how / 8) % 2;
        replies.cancel(communicator);
        box.cancel(communicator);
        all.remove_if([&](const posted& p) { return p.communicator == communicator; });
      } else if (how % 8 == 3) {
        line.appetite = 1 + in.byte();
        replies.push(line);
      } else {
        line.coming += how % 8 == 4   ? std::string{in.piece()}
                       : how % 8 == 5 ? std::string(in.byte(), 'x')
                                      : read_frame(in);
        fed ? box.feed(std::as_bytes(std::span<const char>{std::exchange(line.coming, {})})) : void(box.pull(line));
      }
    }
    box.lose();
    replies.lose();
    for (const posted& p : all) fuzz::require(p.item.state != transfer::status::pending);
  } catch (const rondo::error& refusal) {
    fuzz::require(refusal.code() == rondo::errc::transport);
  }
  return 0;
}
