// The resumable stream, over pairs of Unix sockets that the test breaks and replaces.
#include <deque>
#include <random>
#include <rondo/wire/stream/resumable_stream.hpp>

#include "support/ranks.hpp"

namespace test {
namespace {

namespace wire = rondo::detail::wire;
namespace os = rondo::detail::os;

std::byte byte_at(std::uint64_t position) { return static_cast<std::byte>((position * 0x9e3779b97f4a7c15) >> 56); }

std::array<wire::secure_socket, 2> socket_pair(bool encrypted) {
  std::array<int, 2> fds{};
  expect(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds.data()) == 0);
  std::array ends{wire::secure_socket{os::descriptor::from([&] { return fds[0]; })},
                  wire::secure_socket{os::descriptor::from([&] { return fds[1]; })}};
  if (!encrypted) return ends;
  const std::string key(32, 'k');
  ends[0].start_tls("identity", key).records_for_each_key = 5;
  ends[1].start_tls().records_for_each_key = 7;
  for (bool done = false; !done; ends[1].flush()) {
    ends[0].tls()->connect();
    ends[0].flush();
    done = ends[1].tls()->accept([&](std::string_view /*identity*/) { return std::string{key}; }).value_or(2) != 0;
  }
  return ends;
}

// One end, whose stream holds `byte_at` each position. It overwrites each buffer as soon as it has that back.
struct stream_end {
  struct lent_buffer {
    std::vector<std::byte> bytes;
    std::uint64_t end;
  };

  explicit stream_end(bool wins_ties) : stream{pool, wins_ties} {}

  void write(std::size_t length) {
    std::vector<std::byte> bytes(length);
    for (std::size_t i = 0; i < length; ++i) bytes[i] = byte_at(written + i);
    const iovec buffer{bytes.data(), length};
    if (stream.write({&buffer, 1}) == 0) return;
    written += length;
    lent.push_back({std::move(bytes), written});
  }

  void take_buffers_back() {
    stream.flush();
    for (bool moved = false; !lent.empty() && stream.release(lent.front().end, moved); lent.pop_front())
      std::ranges::fill(lent.front().bytes, std::byte{0});
  }

  void read(std::size_t length) {
    std::vector<std::byte> bytes(length);
    const iovec buffer{bytes.data(), length};
    bytes.resize(stream.read({&buffer, 1}));
    bool right = true;
    for (const std::byte each : bytes) right &= each == byte_at(received++);
    expect(right, "every byte once, and in order");
  }

  wire::page_pool pool;
  wire::resumable_stream stream;
  std::deque<lent_buffer> lent;
  std::uint64_t written = 0, received = 0;
};

struct joined_streams {
  void connect(std::size_t dialer, std::uint64_t number = 0, bool encrypted = false) {
    const wire::resumable_stream& from = ends.at(dialer).stream;
    const wire::connection_key key{.generation = number == 0 ? from.next_generation() : from.generation()};
    std::array sockets = socket_pair(encrypted);
    for (std::size_t side = 0; side < 2; ++side)
      ends.at(side).stream.attach({key, std::move(sockets.at(side))}, number);
  }

  std::array<stream_end, 2> ends{stream_end{true}, stream_end{false}};
};

void run_with_random_failures(unsigned seed, bool encrypted) {
  std::mt19937 random{seed};
  joined_streams both;
  both.connect(0, 0, encrypted);
  for (int turn = 0; turn < 600; ++turn) {
    const std::size_t side = random() % 2;
    stream_end& one = both.ends.at(side);
    const std::size_t length = 1 + (random() % (random() % 8 == 0 ? 400'000 : 2000));
    const auto what = random() % 100;
    if (what < 25) one.write(length);
    if (what >= 25 && what < 45) one.take_buffers_back();
    if (what >= 45 && what < 90) one.read(length * 4);
    if (what == 90) one.stream.abandon();
    if (what == 91) one.stream.acknowledge();
    if (what == 92 || what == 93) both.connect(side, 0, encrypted);
    if (what >= 94) both.connect(side, 1 + (random() % 7), encrypted);
  }
  both.connect(0, 0, encrypted);
  const auto is_done = [](const stream_end& one) { return one.stream.unacknowledged() == 0 && one.lent.empty(); };
  for (int turn = 0; turn < 100'000 && !std::ranges::all_of(both.ends, is_done); ++turn) {
    stream_end& one = both.ends.at(random() % 2);
    one.take_buffers_back();
    one.read(20'000);
    one.stream.acknowledge();
  }
  expect(both.ends[0].received == both.ends[1].written && both.ends[1].received == both.ends[0].written);
  expect(std::ranges::all_of(both.ends, is_done) && both.ends[0].written != 0);
}

}  // namespace

TEST_CASE("a stream loses and repeats no byte, however its connections are replaced and striped", "[processes]") {
  const bool encrypted = GENERATE(false, true);
  require_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) {
    for (unsigned seed = 0; seed < 20; ++seed) run_with_random_failures(seed, encrypted);
  }));
}

TEST_CASE("when both ends dial at once they keep the same connection, and a stale one displaces nothing") {
  joined_streams both;
  const std::array generations{both.ends[0].stream.next_generation(), both.ends[1].stream.next_generation()};
  std::array connections{socket_pair(false), socket_pair(false)};
  const auto attach = [&](std::size_t side, std::size_t dialer) {
    return both.ends.at(side).stream.attach(
        {{.generation = generations.at(dialer)}, std::move(connections.at(dialer).at(side))});
  };
  CHECK((attach(0, 0) && attach(1, 1) && attach(1, 0)));
  CHECK(!attach(0, 1));
  both.ends[1].write(10);
  both.ends[0].read(10);
  CHECK(both.ends[0].received == 10);
}

TEST_CASE("a short write is done without any answer, and what is never acknowledged stays within the budget") {
  joined_streams both;
  std::array sockets = socket_pair(false);
  both.ends[0].stream.attach({{}, std::move(sockets[0])});
  stream_end& writer = both.ends[0];
  writer.write(8000);
  writer.take_buffers_back();
  CHECK((writer.written == 8000 && writer.lent.empty()));

  std::vector<std::byte> ignored(1 << 20);
  iovec space{ignored.data(), ignored.size()};
  for (int turn = 0; turn < 100'000 && !writer.stream.is_full(); ++turn) {
    if (writer.lent.empty()) writer.write(100'000);
    writer.take_buffers_back();
    sockets[1].read({&space, 1});
  }
  CHECK(writer.stream.is_full());
  CHECK(writer.written < wire::page_pool::budget + 200'000);
}

TEST_CASE("a segment that claims what cannot be is refused") {
  const wire::segment_header header =
      GENERATE(wire::segment_header{.offset = 1}, wire::segment_header{.acknowledged = 1},
               wire::segment_header{.bytes = wire::segment_header::max_bytes + 1},
               wire::segment_header{.next_subflow = wire::max_subflows});
  stream_end reader{true};
  std::array sockets = socket_pair(false);
  reader.stream.attach({{}, std::move(sockets[0])});
  os::send_some(sockets[1].descriptor(), &header, sizeof header);
  CHECK_THROWS_WITH(reader.read(1), says("malformed"));
}

}  // namespace test
