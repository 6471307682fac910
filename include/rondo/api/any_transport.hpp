// Any transport behind one interface, with the optional members filled in. It keeps the engine out of templates.
#pragma once

#include <poll.h>

#include <memory>
#include <optional>
#include <rondo/api/transport_policy.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

class any_transport {
 public:
  any_transport() = default;
  any_transport(const any_transport&) = delete;
  any_transport& operator=(const any_transport&) = delete;
  virtual ~any_transport() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual transport::link_costs costs() const = 0;
  [[nodiscard]] virtual bool shares_memory() const = 0;
  [[nodiscard]] virtual bool supports_probes() const = 0;
  [[nodiscard]] virtual std::optional<transport::envelope> peek(const transport::message_filter& wanted) const = 0;
  virtual bool withdraw(transport::transfer& item) = 0;
  [[nodiscard]] virtual std::optional<std::uint64_t> takes_device_memory(const transport::transfer& sample) const = 0;
  virtual void send(transport::transfer& item) = 0;
  virtual void receive(transport::transfer& item) = 0;
  virtual bool progress() = 0;
  virtual void cancel(std::uint64_t communicator) = 0;
  virtual void drain() = 0;
  virtual bool delivered() = 0;
  virtual void take_unreceived(std::vector<unreceived_message>& all) = 0;

  // Whether a receive awaits a rank that has failed, and whose kernel may still deliver what that rank had sent.
  [[nodiscard]] virtual bool awaits_last_bytes() const = 0;

  // False if the set does not cover everything that the transport may be waiting for.
  virtual bool watch(std::vector<pollfd>& set) = 0;
};

template <transport_policy Transport>
class erased_transport final : public any_transport {
 public:
  explicit erased_transport(transport::context& job) : inner_{job} {}

  [[nodiscard]] std::string name() const override { return std::string{Transport::name()}; }
  void send(transport::transfer& item) override { inner_.send(item); }
  void receive(transport::transfer& item) override { inner_.receive(item); }
  bool progress() override { return inner_.progress(); }
  void cancel(std::uint64_t communicator) override { inner_.cancel(communicator); }

  [[nodiscard]] transport::link_costs costs() const override {
    if constexpr (requires { inner_.costs(); }) return inner_.costs();
    return {};
  }
  [[nodiscard]] bool shares_memory() const override {
    if constexpr (requires { inner_.shares_memory(); }) return inner_.shares_memory();
    return false;
  }
  [[nodiscard]] bool supports_probes() const override {
    if constexpr (requires { inner_.supports_probes(); }) return inner_.supports_probes();
    return requires(Transport& t, transport::transfer& item) {
      t.peek(transport::message_filter{});
      t.withdraw(item);
    };
  }
  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const override {
    if constexpr (requires { inner_.peek(wanted); }) return inner_.peek(wanted);
    return std::nullopt;
  }
  bool withdraw(transport::transfer& item) override {
    if constexpr (requires { inner_.withdraw(item); }) return inner_.withdraw(item);
    return false;
  }
  [[nodiscard]] std::optional<std::uint64_t> takes_device_memory(const transport::transfer& sample) const override {
    if constexpr (requires { inner_.takes_device_memory(sample); }) return inner_.takes_device_memory(sample);
    return std::nullopt;
  }
  void drain() override {
    if constexpr (requires { inner_.drain(); }) inner_.drain();
  }
  bool delivered() override {
    if constexpr (requires { inner_.delivered(); }) return inner_.delivered();
    return true;
  }
  // Only the built-in transports answer these two, through friends, since they are no part of the public interface.
  void take_unreceived(std::vector<unreceived_message>& all) override {
    if constexpr (requires { collect_unreceived(inner_, all); }) collect_unreceived(inner_, all);
  }
  [[nodiscard]] bool awaits_last_bytes() const override {
    if constexpr (requires { has_open_input_from_failed_rank(inner_); }) return has_open_input_from_failed_rank(inner_);
    return false;
  }
  bool watch(std::vector<pollfd>& set) override {
    if constexpr (requires {
                    { inner_.watch(set) } -> std::same_as<bool>;
                  }) {
      return inner_.watch(set);
    } else if constexpr (requires { inner_.watch(set); }) {
      inner_.watch(set);
      return true;
    }
    return false;
  }

 private:
  Transport inner_;
};

// How a job makes its transport, once its ranks know each other. The name is empty where the settings are to decide.
struct transport_factory {
  std::string name;
  std::unique_ptr<any_transport> (*make)(transport::context&);
};

template <transport_policy Transport>
std::unique_ptr<any_transport> make_transport(transport::context& job) {
  return std::make_unique<erased_transport<Transport>>(job);
}

}  // namespace rondo::detail
