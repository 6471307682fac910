// A transport of your own: Unix datagrams, for ranks on one host. Try it with `rondo-run -n 3 own-transport`.
//
// It is short, not fast. It copies every message, buffers unexpected messages without limit, and does not authenticate
// senders.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <deque>
#include <list>
#include <rondo/api.hpp>
#include <string>
#include <system_error>
#include <vector>

namespace {

using rondo::transport::transfer;

class datagrams {
 public:
  // Collective. Binding with no name makes the kernel pick one, which the other ranks then learn.
  explicit datagrams(rondo::transport::context& job)
      : rank_{job.rank()}, partial_(static_cast<std::size_t>(job.size())) {
    sockaddr_un own{.sun_family = AF_UNIX, .sun_path = {}};
    auto* const raw = reinterpret_cast<sockaddr*>(&own);
    socklen_t length = sizeof own;
    if (::bind(socket_.fd, raw, sizeof own.sun_family) != 0 || ::getsockname(socket_.fd, raw, &length) != 0)
      throw std::system_error{errno, std::generic_category(), "bind"};
    addresses_ = job.allgather({reinterpret_cast<const char*>(raw), length});
  }

  static std::string_view name() { return "datagrams"; }
  void send(transfer& item) { sends_.push_back({&item}); }
  void receive(transfer& item) { receives_.push_back(&item); }

  bool progress() {
    bool moved = write_one();
    while (read_one()) moved = true;
    return receives_.remove_if([this](transfer* item) { return match(*item); }) != 0 || moved;
  }

  void cancel(std::uint64_t communicator) {
    std::erase_if(sends_, [&](const outgoing& o) { return o.item->label.communicator == communicator; });
    receives_.remove_if([&](const transfer* item) { return item->label.communicator == communicator; });
    arrived_.remove_if([&](const message& m) { return m.label.communicator == communicator; });
  }

 private:
  struct header {
    rondo::transport::envelope label;
    std::size_t from, offset;
  };
  struct packet {
    header head;
    std::array<std::byte, 32 << 10> bytes;
  };
  struct outgoing {
    transfer* item;
    std::size_t sent = 0;
  };
  struct message {
    rondo::transport::envelope label;
    int from = 0;
    std::vector<std::byte> bytes;
  };

  bool write_one() {
    if (sends_.empty()) return false;
    auto& [item, sent] = sends_.front();
    const std::size_t length = std::min(packet_.bytes.size(), item->label.bytes - sent);
    packet_.head = {item->label, static_cast<std::size_t>(rank_), sent};
    std::copy_n(item->data + sent, length, packet_.bytes.data());
    const std::string& to = addresses_[static_cast<std::size_t>(item->peer)];
    if (::sendto(socket_.fd, &packet_, sizeof(header) + length, 0, reinterpret_cast<const sockaddr*>(to.data()),
                 static_cast<socklen_t>(to.size())) < 0) {
      if (errno == EAGAIN || errno == EINTR) return false;
      item->lose();  // rondo finds out why
    } else {
      sent += length;
      if (sent == item->label.bytes) item->state = transfer::status::done;
    }
    if (item->state != transfer::status::pending) sends_.pop_front();
    return true;
  }

  bool read_one() {
    const ssize_t got = ::recv(socket_.fd, &packet_, sizeof packet_, 0);
    if (std::cmp_less(got, sizeof(header))) return false;
    message& m = partial_.at(packet_.head.from);
    if (packet_.head.offset == 0) m = {packet_.head.label, static_cast<int>(packet_.head.from), {}};
    m.bytes.insert(m.bytes.end(), packet_.bytes.begin(), packet_.bytes.begin() + (got - ssize_t{sizeof(header)}));
    if (m.bytes.size() == m.label.bytes) arrived_.push_back(std::move(m));
    return true;
  }

  // A receive takes the oldest message of its peer and queue, and is refused if their labels differ.
  bool match(transfer& item) {
    const auto found = std::ranges::find_if(
        arrived_, [&](const message& m) { return m.from == item.peer && m.label.same_queue(item.label); });
    if (found == arrived_.end()) return false;
    item.state = found->label == item.label ? transfer::status::done : transfer::status::refused;
    if (item.state == transfer::status::done) std::ranges::copy(found->bytes, item.data);
    item.label = found->label;
    arrived_.erase(found);
    return true;
  }

  struct owned_socket {
    owned_socket() = default;
    owned_socket(const owned_socket&) = delete;
    owned_socket& operator=(const owned_socket&) = delete;
    ~owned_socket() { ::close(fd); }

    int fd = ::socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  } socket_;

  int rank_;
  std::vector<std::string> addresses_;
  std::deque<outgoing> sends_;
  std::list<transfer*> receives_;
  std::vector<message> partial_;  // by sender
  std::list<message> arrived_;
  packet packet_{};
};

}  // namespace

int main() try {
  rondo::basic_communicator<datagrams> world;
  std::vector<int> data(1'000'000, world.rank() + 1);
  world.allreduce(data);
  if (world.rank() == 0)
    std::printf("%sthe sums are %d to %d\n", world.describe().c_str(), std::ranges::min(data), std::ranges::max(data));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
