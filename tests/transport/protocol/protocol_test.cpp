// The eager and rendezvous protocols, over a byte stream that moves a random few bytes at a time.
#include <deque>
#include <random>
#include <rondo/transport/protocol/stream_set.hpp>

#include "support/catch.hpp"

namespace test {
namespace {

using rondo::detail::credit;
using rondo::detail::frame;
using rondo::detail::os::io_result;
using rondo::transport::transfer;
using byte_queue = std::deque<std::byte>;

class choppy_stream final : public rondo::detail::byte_stream {
 public:
  choppy_stream(byte_queue& in, byte_queue& out, std::mt19937& random) : in_{in}, out_{out}, random_{random} {}

  io_result write(std::span<iovec> buffers) override {
    return walk(buffers, 3000, [&](std::byte& b) { out_.push_back(b); });
  }
  io_result read(std::span<iovec> buffers) override {
    return walk(buffers, in_.size(), [&](std::byte& b) {
      b = in_.front();
      in_.pop_front();
    });
  }
  void watch(rondo::detail::os::poll_set& /*set*/, bool /*to_read*/, bool /*to_write*/) override {}
  [[nodiscard]] bool delivered() const override { return true; }

  bool smooth = false;  // it moves all that it can

 private:
  std::size_t walk(std::span<iovec> buffers, std::size_t limit, const std::function<void(std::byte&)>& visit) {
    if (!smooth) limit = std::min<std::size_t>(limit, random_() % 2 == 0 ? random_() % 70 : random_() % 3000);
    std::size_t done = 0;
    for (const iovec& piece : buffers)
      for (std::size_t i = 0; i < piece.iov_len && done < limit; ++i, ++done)
        visit(static_cast<std::byte*>(piece.iov_base)[i]);
    return done;
  }

  byte_queue& in_;
  byte_queue& out_;
  std::mt19937& random_;
};

struct stream_pair {
  static constexpr credit allowance{.bytes = 4000, .messages = 4};

  explicit stream_pair(unsigned seed) : random{seed} {}

  void step() {
    if (random() % 2 == 0) sender.push(near);
    if (random() % 2 == 0) returns.pull(near);
    if (random() % 2 == 0) receiver.pull(far);
    if (random() % 2 == 0) replies.push(far);
  }

  std::mt19937 random;
  byte_queue forth, back;
  choppy_stream near{back, forth, random}, far{forth, back, random};
  rondo::detail::send_queue sender{allowance}, replies{allowance};
  rondo::detail::recv_queue returns{allowance, sender}, receiver{allowance, replies};
};

struct message {
  message(std::uint32_t tag, std::size_t bytes, std::mt19937& random) : sent(bytes), received(bytes) {
    for (std::byte& b : sent) b = static_cast<std::byte>(random());
    send = {.label = {.tag = tag, .bytes = bytes}, .data = sent.data()};
    receive = {.label = send.label, .data = received.data()};
  }

  std::vector<std::byte> sent, received;
  transfer send, receive;
};

}  // namespace

TEST_CASE("a stream delivers each queue in order, whether its receives come early or late") {
  stream_pair s{GENERATE(range(0U, 40U))};
  std::deque<message> all;
  for (int i = 0; i < 60; ++i) all.emplace_back(s.random() % 3, s.random() % 4 == 0 ? 0 : s.random() % 6000, s.random);
  // In the order sent, or a whole queue at a time.
  const std::uint32_t passes = s.random() % 2 == 0 ? 1 : 3;
  std::vector<message*> by_queue;
  for (std::uint32_t pass = 0; pass < passes; ++pass)
    for (message& m : all)
      if (m.send.label.tag % passes == pass) by_queue.push_back(&m);

  for (std::size_t turn = 0, sends = 0, receives = 0; turn < 20'000; ++turn) {
    if (sends < all.size() && s.random() % 10 == 0) s.sender.send(all[sends++].send);
    if (receives < all.size() && s.random() % 12 == 0) s.receiver.receive(by_queue[receives++]->receive);
    s.step();
  }
  CHECK(std::ranges::all_of(all, [](const message& m) {
    return m.send.state == transfer::status::done && m.receive.state == transfer::status::done && m.received == m.sent;
  }));
}

TEST_CASE("a sender runs ahead only as far as its credit") {
  stream_pair s{1};
  std::deque<message> all;
  const std::size_t bytes = GENERATE(1U, 1500U);
  for (int i = 0; i < 10; ++i) s.sender.send(all.emplace_back(0, bytes, s.random).send);
  for (int turn = 0; turn < 2000; ++turn) s.step();
  CHECK(std::ranges::count(all, transfer::status::done, [](const message& m) { return m.send.state; }) ==
        (bytes == 1 ? 4 : 2));
}

TEST_CASE("a receive with another signature is refused, and a cancelled one is left alone") {
  stream_pair s{2};
  message m{0, 3500, s.random};
  const bool cancelled = GENERATE(false, true);
  if (!cancelled) m.receive.label.signature = 1;
  s.sender.send(m.send);
  s.receiver.receive(m.receive);
  while (cancelled && m.received[10] != m.sent[10]) s.step();
  if (cancelled) s.receiver.cancel(0);
  const std::vector<std::byte> before = m.received;
  for (int turn = 0; turn < 2000; ++turn) s.step();
  CHECK(m.receive.state == (cancelled ? transfer::status::pending : transfer::status::refused));
  CHECK((m.received == before));
}

TEST_CASE("cancelling one communicator at any moment frees its buffers and spares another's messages") {
  stream_pair s{GENERATE(range(0U, 60U))};
  std::deque<message> cancelled_messages;
  std::deque<message> other_messages;
  for (int i = 0; i < 6; ++i)
    for (std::deque<message>* list : {&cancelled_messages, &other_messages}) {
      message& m = list->emplace_back(0, s.random() % 6000, s.random);
      m.send.label.communicator = m.receive.label.communicator = list == &cancelled_messages ? 7 : 8;
      s.sender.send(m.send);
      if (i < 3 || list == &other_messages) s.receiver.receive(m.receive);
    }
  for (auto turns = s.random() % 150; turns > 0; --turns) s.step();
  s.sender.cancel(7);
  s.receiver.cancel(7);
  for (message& m : cancelled_messages) std::ranges::fill(m.received, std::byte{1});
  for (int turn = 0; turn < 4000; ++turn) s.step();
  for (const message& m : cancelled_messages)
    CHECK(std::cmp_equal(std::ranges::count(m.received, std::byte{1}), m.received.size()));
  for (const message& m : other_messages) CHECK((m.receive.state == transfer::status::done && m.received == m.sent));
}

TEST_CASE("a short message passes a long one that was sent before it") {
  stream_pair s{4};
  message longer{0, 3 * frame::max_fragment_bytes, s.random};
  message shorter{1, 10, s.random};
  s.sender.send(longer.send);
  s.receiver.receive(longer.receive);
  while (longer.received[100] != longer.sent[100]) s.step();
  s.sender.send(shorter.send);
  s.receiver.receive(shorter.receive);
  while (shorter.receive.state == transfer::status::pending) s.step();
  CHECK(longer.send.state == transfer::status::pending);
  while (longer.receive.state == transfer::status::pending) s.step();
  CHECK((longer.received == longer.sent && shorter.received == shorter.sent));
}

TEST_CASE("a long message whose sender keeps ahead leaves turns for other work") {
  stream_pair s{5};
  rondo::detail::peer_stream reader{stream_pair::allowance};
  auto link = std::make_unique<choppy_stream>(s.forth, s.back, s.random);
  link->smooth = true;
  reader.link = std::move(link);
  message inbound{0, 6 * frame::max_fragment_bytes, s.random};
  message outbound{1, 5000, s.random};
  s.sender.send(inbound.send);
  reader.in.receive(inbound.receive);
  while (s.back.empty()) {
    s.sender.push(s.near);
    reader.advance();
  }
  while (inbound.send.state == transfer::status::pending) {
    s.returns.pull(s.near);
    s.sender.push(s.near);
  }

  if (GENERATE(false, true)) reader.out.send(outbound.send);  // which is short of credit, so it reads first
  CHECK(reader.advance());
  CHECK(inbound.receive.state == transfer::status::pending);
  while (reader.advance()) {
  }
  CHECK((inbound.receive.state == transfer::status::done && inbound.received == inbound.sent));
}

TEST_CASE("what arrives for a communicator that has ended gives its credit back") {
  stream_pair s{1};
  std::deque<message> late;
  for (int i = 0; i < 4; ++i) s.sender.send(late.emplace_back(0, 1000, s.random).send);
  for (int i = 0; i < 2000; ++i) s.step();
  s.receiver.discard(std::array<std::uint64_t, 2>{5, 0});
  for (int i = 0; i < 200; ++i) s.step();
  s.sender.send(late.emplace_back(1, 4000, s.random).send);
  CHECK(!s.sender.should_read_credit());
}

TEST_CASE("a frame that claims more than its sender may is refused") {
  const frame header = GENERATE(frame{.returned = {1, 0}}, frame{.returned = {0, 1}},
                                frame{.label = {.bytes = 4001}, .kind = frame::type::eager},
                                frame{.label = {.tag = 1, .bytes = std::uint64_t{1} << 40}, .kind = frame::type::eager},
                                frame{.label = {.bytes = frame::max_fragment_bytes + 1}, .kind = frame::type::payload});
  stream_pair s{1};
  message awaited{0, 4001, s.random};
  s.receiver.receive(awaited.receive);
  std::ranges::copy(std::as_bytes(std::span{&header, 1}), std::back_inserter(s.forth));
  s.far.smooth = true;
  CHECK_THROWS_WITH(s.receiver.pull(s.far), says("malformed"));
}

}  // namespace test
