// The built-in transport policies. The engine implements shm and tcp; these classes name them and forward to them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/api/entry_points.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo {
namespace detail {

// A communicator bypasses the forwarding and holds the engine's transport itself. These members serve a user's policy
// that wraps a built-in one.
class builtin_transport {
 public:
  [[nodiscard]] transport::link_costs costs() const { return inner_->costs(); }
  [[nodiscard]] bool shares_memory() const { return inner_->shares_memory(); }
  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    return inner_->peek(wanted);
  }
  bool withdraw(transport::transfer& item) { return inner_->withdraw(item); }
  [[nodiscard]] std::optional<std::uint64_t> takes_device_memory(const transport::transfer& sample) const {
    return inner_->takes_device_memory(sample);
  }
  void send(transport::transfer& item) { inner_->send(item); }
  void receive(transport::transfer& item) { inner_->receive(item); }
  bool progress() { return inner_->progress(); }
  void cancel(std::uint64_t communicator) { inner_->cancel(communicator); }
  void drain() { inner_->drain(); }
  bool watch(std::vector<pollfd>& set) { return inner_->watch(set); }
  bool delivered() { return inner_->delivered(); }

  friend void collect_unreceived(builtin_transport& self, std::vector<unreceived_message>& all) {
    self.inner_->take_unreceived(all);
  }
  friend bool has_open_input_from_failed_rank(const builtin_transport& self) {
    return self.inner_->awaits_last_bytes();
  }

 protected:
  explicit builtin_transport(std::unique_ptr<any_transport> inner) : inner_{std::move(inner)} {}

 private:
  std::unique_ptr<any_transport> inner_;
};

}  // namespace detail

namespace transport {

// Whichever transport the job's placement calls for, or the user's options demand.
class automatic : public detail::builtin_transport {
 public:
  explicit automatic(context& job) : builtin_transport{detail::entry::make_automatic_transport(job)} {}

  static constexpr std::string_view name() { return "automatic"; }
};

class shm : public detail::builtin_transport {
 public:
  explicit shm(context& job) : builtin_transport{detail::entry::make_shm_transport(job)} {}

  static constexpr std::string_view name() { return "shm"; }
  void watch(std::vector<pollfd>& set) { builtin_transport::watch(set); }
  static constexpr link_costs costs() { return detail::ring_costs; }
  static constexpr bool shares_memory() { return true; }
};

class tcp : public detail::builtin_transport {
 public:
  explicit tcp(context& job) : builtin_transport{detail::entry::make_tcp_transport(job)} {}

  static constexpr std::string_view name() { return "tcp"; }
  void watch(std::vector<pollfd>& set) { builtin_transport::watch(set); }
};

// Shared memory inside a host, and `Net` between hosts.
template <transport_policy Net>
class hybrid {
 public:
  explicit hybrid(context& job) : job_{job}, local_{detail::entry::make_shm_rings(job)}, network_{job} {}

  static std::string name() { return detail::text("shm+", std::string_view{Net::name()}); }
  static constexpr bool shares_memory() { return true; }
  [[nodiscard]] bool supports_probes() const { return network_.supports_probes(); }

  [[nodiscard]] link_costs costs() const {
    for (int rank = 1; rank < job_.size(); ++rank)
      if (!job_.same_host(0, rank)) return network_.costs();
    return detail::ring_costs;
  }

  [[nodiscard]] std::optional<std::uint64_t> takes_device_memory(const transfer& sample) const {
    return network_.takes_device_memory(sample);
  }

  void send(transfer& item) { path_of(item).send(item); }
  void receive(transfer& item) { path_of(item).receive(item); }
  bool withdraw(transfer& item) { return path_of(item).withdraw(item); }

  [[nodiscard]] std::optional<envelope> peek(const message_filter& wanted) const {
    return job_.same_host(job_.rank(), wanted.peer) ? local_->peek(wanted) : network_.peek(wanted);
  }

  bool progress() {
    const bool network_moved = network_.progress();
    const bool local_moved = local_->progress();
    return network_moved || local_moved;
  }

  void cancel(std::uint64_t communicator) {
    local_->cancel(communicator);
    network_.cancel(communicator);
  }

  void drain() {
    local_->drain();
    network_.drain();
  }

  bool watch(std::vector<pollfd>& set) {
    local_->watch(set);
    return network_.watch(set);
  }

  bool delivered() { return network_.delivered(); }

  friend void collect_unreceived(hybrid& self, std::vector<detail::unreceived_message>& all) {
    self.local_->take_unreceived(all);
    self.network_.take_unreceived(all);
  }
  friend bool has_open_input_from_failed_rank(const hybrid& self) { return self.network_.awaits_last_bytes(); }

 private:
  detail::any_transport& path_of(const transfer& item) {
    if (job_.same_host(job_.rank(), item.peer)) return *local_;
    return network_;
  }

  const context& job_;
  std::unique_ptr<detail::any_transport> local_;
  detail::erased_transport<Net> network_;
};

}  // namespace transport

namespace detail {

template <transport_policy Transport>
transport_factory transport_factory_for() {
  if constexpr (std::same_as<Transport, transport::automatic>) {
    return {"", entry::make_automatic_transport};
  } else if constexpr (std::same_as<Transport, transport::shm>) {
    return {"shm", entry::make_shm_transport};
  } else if constexpr (std::same_as<Transport, transport::tcp>) {
    return {"tcp", entry::make_tcp_transport};
  } else {
    return {std::string{Transport::name()}, make_transport<Transport>};
  }
}

}  // namespace detail
}  // namespace rondo
