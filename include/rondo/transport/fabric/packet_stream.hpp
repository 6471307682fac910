// A pipe made of letters to and from one peer. Notes, which are letters of other kinds, go ahead of the pipe's bytes.
//
// One letter is on its way at a time. Until the library has finished with it, its last byte is not reported as written,
// so the message that it ends stays pending, and whoever waits for that keeps driving the library.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <rondo/transport/fabric/packet_channel.hpp>
#include <rondo/transport/stream/frame.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

class letter_pipe final : public pipe {
 public:
  letter_pipe(mailroom& mail, std::string address) : pipe{true}, mail_{mail}, address_{std::move(address)} {}

  os::io_result write(std::span<iovec> pieces) override {
    const bool clear = flush();
    // The peer may read a letter and say farewell before the library has reported it sent.
    if (withheld_ && (clear || parted)) return withheld_ = false, 1;
    if (!clear) return trouble == nullptr ? os::io_result{0} : std::nullopt;
    mailroom::tray& out = mail_.take_tray();
    std::size_t bytes = 0;
    for (const iovec& piece : pieces) {
      const std::size_t some = std::min(piece.iov_len, mail_.longest_body() - bytes);
      std::memcpy(out.body() + bytes, piece.iov_base, some);
      bytes += some;
    }
    if (!post(letter::type::stream, out, bytes)) return 0;
    withheld_ = !flush();
    return bytes - (withheld_ ? 1 : 0);
  }

  // Letters are fed to the inbox as they come.
  os::io_result read(std::span<iovec> /*pieces*/) override {
    return trouble == nullptr ? os::io_result{0} : std::nullopt;
  }

  void watch(os::poll_set& /*set*/, bool /*to_read*/, bool /*to_write*/) override {}
  [[nodiscard]] bool delivered() const override { return trouble != nullptr || (confirmed && !busy()); }

  [[gnu::cold]] void note(letter::type kind, std::string body = {}) {
    if (body.size() > mail_.longest_body()) fail(errc::transport, "an address of ", body.size(), " bytes is too long");
    notes_.emplace_back(kind, std::move(body));
  }

  // Whether another letter can go.
  bool flush() {
    while (trouble == nullptr) {
      if (sending_ != nullptr) {
        if (sending_->op.state == operation::status::pending) return false;
        trouble = sending_->op.cause;
        mail_.put_back(*std::exchange(sending_, nullptr));
        blocked_since = {};
      } else if (notes_.empty()) {
        return true;
      } else {
        const auto& [kind, body] = notes_.front();
        mailroom::tray& out = mail_.take_tray();
        std::memcpy(out.body(), body.data(), body.size());
        if (!post(kind, out, body.size())) return false;
        notes_.pop_front();
      }
    }
    return false;
  }

  [[nodiscard]] bool busy() const { return trouble == nullptr && (sending_ != nullptr || !notes_.empty()); }

  // Whether a letter has had to wait since the last time that this was asked.
  bool blocked() { return std::exchange(refused_, false) || busy(); }

  instant blocked_since;   // kept by the owner, and cleared whenever a letter has gone
  bool confirmed = false;  // the peer wants nothing more that this rank has sent
  bool parted = false;     // the peer has said farewell

 private:
  bool post(letter::type kind, mailroom::tray& out, std::size_t bytes) {
    if (!address_.empty()) link_ = mail_.door().connect(std::exchange(address_, {}));
    refused_ = !mail_.send(link_, kind, sent_, out, bytes);
    if (refused_) return mail_.put_back(out), false;
    ++sent_;
    sending_ = &out;
    return true;
  }

  mailroom& mail_;
  std::string address_;  // until it is connected
  port::link link_ = 0;
  std::uint16_t sent_ = 0;
  mailroom::tray* sending_ = nullptr;
  bool withheld_ = false, refused_ = false;
  std::deque<std::pair<letter::type, std::string>> notes_;
};

}  // namespace rondo::detail
