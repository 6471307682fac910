// A c10d::Store on a rondo job, for launchers that give torch none. Unlike a TCPStore, it opens no port to strangers.
//
// Rank 0 holds the data, and a thread of its own answers the others. A request is a list of strings, and so is its
// reply. Each travels as two messages: its length, and then its bytes. No request waits, so a `wait` polls.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <utility>
#include <vector>

#include "errors.hpp"

namespace rondo_torch {

class job_store final : public c10d::Store {
  using bytes = std::vector<std::uint8_t>;
  using words = std::vector<std::string>;

 public:
  job_store(shared_communicator world, int rank) : world_{std::move(world)}, rank_{rank} {
    if (rank_ == 0) server_ = std::make_unique<std::thread>([this] { serve(); });
  }
  job_store(const job_store&) = delete;
  job_store& operator=(const job_store&) = delete;
  ~job_store() override { leave(); }  // NOLINT(bugprone-exception-escape): it only joins a thread

  // Rank 0 stops its thread by a request of its own.
  void leave() {
    if (::getpid() != process_) {
      std::ignore = server_.release();  // a forked child has no such thread
      return;
    }
    const released_gil released;
    if (server_) {
      try {
        send({}, 0, request_tag);
      } catch (const library_error&) {  // NOLINT(bugprone-empty-catch): the failure has stopped the thread too
      }
      std::exchange(server_, {})->join();
    }
    const std::scoped_lock guard{asking_};
    world_.reset();
  }

  c10::intrusive_ptr<Store> clone() override {
    return c10::intrusive_ptr<job_store>::unsafe_reclaim_from_nonowning(this);
  }

  void set(const std::string& key, const bytes& value) override { ask({"set", key, text_of(value)}); }

  bytes compareSet(const std::string& key, const bytes& expected, const bytes& desired) override {
    return bytes_of(ask({"compare_set", key, text_of(expected), text_of(desired)}));
  }

  bytes get(const std::string& key) override {
    wait({key});
    return bytes_of(ask({"get", key}));
  }

  std::int64_t add(const std::string& key, std::int64_t value) override {
    return std::stoll(ask({"add", key, std::to_string(value)}));
  }

  bool deleteKey(const std::string& key) override { return ask({"delete", key}) == "1"; }
  std::int64_t getNumKeys() override { return std::stoll(ask({"count"})); }

  bool check(const words& keys) override {
    words request{"check"};
    request.insert(request.end(), keys.begin(), keys.end());
    return ask(request) == "1";
  }

  void wait(const words& keys) override { wait(keys, timeout_); }

  void wait(const words& keys, const std::chrono::milliseconds& timeout) override {
    using namespace std::chrono_literals;
    for (const auto start = std::chrono::steady_clock::now(); !check(keys);) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (timeout != kNoTimeout && waited >= timeout)
        C10_THROW_ERROR(DistStoreError, c10::str("rondo: no rank has set ", c10::Join(", ", keys),
                                                 " within the timeout of ", timeout.count(), " ms"));
      if (library.check_signals(nullptr) != 0) throw call_error{RONDO_ABORTED, "rondo: a wait was interrupted", {}};
      std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 8, 100us, 50ms));
    }
  }

 private:
  static constexpr int request_tag = 0, reply_tag = 2;  // of a length; its bytes have the next

  static std::string text_of(const bytes& value) { return {value.begin(), value.end()}; }
  static bytes bytes_of(const std::string& text) { return {text.begin(), text.end()}; }

  std::string ask(const words& request) try {
    const std::scoped_lock guard{asking_};
    if (!world_) throw library_error{RONDO_INVALID_ARGUMENT, "rondo: this store's process group has been destroyed"};
    words reply;
    if (rank_ == 0) {
      reply = answer(request);
    } else {
      send(request, 0, request_tag);
      reply = receive(0, reply_tag).second;
    }
    if (reply.size() > 1) C10_THROW_ERROR(DistStoreError, reply[1]);
    return reply.at(0);
  } catch (const library_error& problem) {
    throw call_error{problem.status, problem.what(), problem.members};
  }

  // The result, or nothing and then an error's text.
  words answer(const words& request) try {
    const std::scoped_lock guard{data_lock_};
    const std::string& verb = request.at(0);
    if (verb == "count") return {std::to_string(data_->getNumKeys())};
    if (verb == "check") return {data_->check({request.begin() + 1, request.end()}) ? "1" : "0"};
    const std::string& key = request.at(1);
    if (verb == "get") return data_->check({key}) ? words{text_of(data_->get(key))} : words{"", key + " was deleted"};
    if (verb == "delete") return {data_->deleteKey(key) ? "1" : "0"};
    if (verb == "add") return {std::to_string(data_->add(key, std::stoll(request.at(2))))};
    if (verb == "compare_set")
      return {text_of(data_->compareSet(key, bytes_of(request.at(2)), bytes_of(request.at(3))))};
    data_->set(key, bytes_of(request.at(2)));
    return {""};
  } catch (const std::exception& problem) {
    return {"", problem.what()};
  }

  // It ends when rank 0 leaves, when all others have, or when one dies.
  void serve() try {
    for (;;) {
      const auto [asker, request] = receive(RONDO_ANY_RANK, request_tag);
      if (request.empty()) return;
      send(answer(request), asker, reply_tag);
    }
  } catch (const library_error&) {  // NOLINT(bugprone-empty-catch): the ranks that ask get the same error
  }

  void send(const words& list, int to, int tag) {
    std::string packed;
    for (const std::string& each : list) packed += std::to_string(each.size()) + ":" + each;
    const std::uint64_t length = packed.size();
    transfer({.kind = rondo_c::call_kind::send, .in = {&length, sizeof length}, .root = to, .tag = tag});
    if (length != 0)
      transfer({.kind = rondo_c::call_kind::send, .in = {packed.data(), length}, .root = to, .tag = tag + 1});
  }

  std::pair<int, words> receive(int from, int tag) {
    std::uint64_t length = 0;
    rondo_received got{};
    transfer({.kind = rondo_c::call_kind::recv_up_to,
              .out = {&length, sizeof length},
              .from = from,
              .tag = tag,
              .result = &got});
    std::string packed(length, '\0');
    if (length != 0)
      transfer({.kind = rondo_c::call_kind::recv, .out = {packed.data(), length}, .from = got.source, .tag = tag + 1});
    words list;
    for (std::size_t at = 0; at < packed.size(); at += list.back().size()) {
      const std::size_t colon = packed.find(':', at);
      list.push_back(packed.substr(colon + 1, std::stoull(packed.substr(at, colon - at))));
      at = colon + 1;
    }
    return {got.source, list};
  }

  // It is async, so that rank 0 can send while its thread waits. That thread awaits the next request outside rondo,
  // where it would count as a wait of the program's, and make rondo-status take rank 0 for idle.
  void transfer(rondo_c::call_args args) {
    std::promise<void> ended;
    if (args.from == RONDO_ANY_RANK) {
      args.on_completion = [](void* context) { static_cast<std::promise<void>*>(context)->set_value(); };
      args.context = &ended;
    }
    const std::future<void> end = ended.get_future();
    rondo_request* started = nullptr;
    const rondo_mode mode{.timeout = rank_ == 0 ? RONDO_FOREVER : 0, .request = &started, .batch = nullptr};
    std::unique_lock guard{starting_};
    rondo_torch::check(library.issue(world_.get(), args, &mode));
    guard.unlock();
    const std::unique_ptr<rondo_request, void (*)(rondo_request*)> request{started, library.request_destroy};
    if (args.on_completion != nullptr) end.wait();
    rondo_torch::check(library.request_wait(started));
  }

  shared_communicator world_;
  const int rank_;
  const pid_t process_ = ::getpid();
  std::mutex asking_, starting_, data_lock_;
  const c10::intrusive_ptr<c10d::HashStore> data_ = c10::make_intrusive<c10d::HashStore>();
  std::unique_ptr<std::thread> server_;
};

}  // namespace rondo_torch
