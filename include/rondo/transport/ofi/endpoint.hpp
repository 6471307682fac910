// A port as a reliable-datagram endpoint of libfabric.
//
// Where the provider demands it, a user's buffer is registered for one operation and no longer, so no registration
// outlives its memory. The providers that demand it keep caches of their own, which see memory being unmapped.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <rondo/os/memory.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/ofi/library.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace rondo::detail::ofi {

static_assert(sizeof(fi_context2) <= sizeof(operation::context));

// What a rank's endpoints share.
struct provision {
  const library& fi;
  fi_info& info;
  fid_fabric& fabric;
  std::size_t ranks;

  [[nodiscard]] bool demands(int mode) const { return (info.domain_attr->mr_mode & mode) != 0; }

  // This one crashes if closed in the middle of a message, but touches no buffer unless it is polled.
  [[nodiscard]] bool is_better_abandoned() const {
    return std::string_view{info.fabric_attr->prov_name} == "tcp;ofi_rxm" &&
           info.domain_attr->data_progress == FI_PROGRESS_MANUAL;
  }
};

class endpoint final : public port {
 public:
  [[gnu::cold]] explicit endpoint(provision& shared) : shared_{shared}, fi_{shared.fi} {
    const os::signal_guard shield;
    fi_av_attr table{};
    table.type = FI_AV_TABLE;
    table.count = shared.ranks;
    fi_cq_attr queue{};
    queue.format = FI_CQ_FORMAT_TAGGED;
    queue.wait_obj = FI_WAIT_NONE;
    queue.size = shared.info.tx_attr->size + shared.info.rx_attr->size;
    // A domain of its own, since the `net` provider of 1.17 mixes up the early messages of endpoints that share one.
    domain_ = open<fid_domain>(fi_, "open a domain",
                               [&](auto to) { return fi_domain(&shared.fabric, &shared.info, to, nullptr); });
    fid_domain* const in = domain_.get();
    peers_ = open<fid_av>(fi_, "make an address table", [&](auto to) { return fi_av_open(in, &table, to, nullptr); });
    queue_ = open<fid_cq>(fi_, "make a completion queue", [&](auto to) { return fi_cq_open(in, &queue, to, nullptr); });
    self_ = open<fid_ep>(fi_, "make an endpoint", [&](auto to) { return fi_endpoint(in, &shared.info, to, nullptr); });
    fi_.check(fi_ep_bind(self_.get(), &peers_->fid, 0), "bind an address table");
    fi_.check(fi_ep_bind(self_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV), "bind a completion queue");
    fi_.check(fi_enable(self_.get()), "enable an endpoint");
  }

  // Closing the endpoint discards its operations, and only then may their registrations go. But one that has
  // registrations bound to it refuses to close before they have.
  [[gnu::cold]] ~endpoint() override {
    for (operation* const op : pending()) fi_cancel(&self_->fid, op);
    if (shared_.is_better_abandoned() && !drain()) {
      std::ignore = std::tuple{self_.release(), queue_.release(), peers_.release(), domain_.release()};
      return;
    }
    if (fi_close(&self_->fid) != -FI_EBUSY) std::ignore = self_.release();
    for (operation* const op : pending()) unregister(*op);
    for (kept_memory& k : kept_) k.registration.reset();
    self_.reset();
  }

  [[nodiscard, gnu::cold]] std::string address() const override {
    std::string name(1024, '\0');
    std::size_t length = name.size();
    fi_.check(fi_getname(&self_->fid, name.data(), &length), "tell its address");
    return name.substr(0, length);
  }

  [[gnu::cold]] link connect(std::string_view to) override {
    std::string padded{to};
    padded.resize(to.size() + 1024);  // the provider is not told the length
    fi_addr_t place = FI_ADDR_NOTAVAIL;
    return fi_av_insert(peers_.get(), padded.data(), 1, &place, 0, nullptr) == 1 ? place : FI_ADDR_NOTAVAIL;
  }

  [[gnu::cold]] std::byte* keep(std::size_t bytes) override {
    kept_memory& k = kept_.emplace_back(kept_memory{os::map_private(bytes), bytes});
    if (shared_.demands(FI_MR_LOCAL))
      fi_.check(enrol({0, k.memory.get(), bytes}, FI_SEND | FI_RECV, k.registration), registering);
    return k.memory.get();
  }

  bool send(link to, const cargo& what, operation& op) override {
    if (to == FI_ADDR_NOTAVAIL) return started(op, -FI_EADDRNOTAVAIL);
    if (what.bytes > shared_.info.tx_attr->inject_size || !what.where.on_host())
      return started(op, fi_tsend(self_.get(), what.data, what.bytes, describe(what, FI_SEND, op), to, what.tag, &op));
    const ssize_t result = fi_tinject(self_.get(), what.data, what.bytes, to, what.tag);
    if (!started(op, result)) return false;
    if (result == 0) end(op, nullptr);  // no completion follows
    return true;
  }

  bool receive(const cargo& into, operation& op) override {
    return started(op, fi_trecv(self_.get(), into.data, into.bytes, describe(into, FI_RECV, op), FI_ADDR_UNSPEC,
                                into.tag, 0, &op));
  }

  void recall(operation& op) override { fi_cancel(&self_->fid, &op); }  // if that fails, it stays pending

  bool poll() override {
    std::array<fi_cq_tagged_entry, 16> entries;
    const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) return false;
    if (count == -FI_EAVAIL) return read_error(), true;
    fi_.check(count, "read its completion queue");
    for (const fi_cq_tagged_entry& entry : std::span{entries}.first(static_cast<std::size_t>(count))) {
      auto& op = *static_cast<operation*>(entry.op_context);

      op.bytes = entry.len;
      finish(op, nullptr);
    }
    return count != 0;
  }

  // A provider claims FI_HMEM whichever GPUs it was built for, but registers only their memory.
  [[gnu::cold]] bool takes(const cargo& sample) override {
    owned<fid_mr> trial;
    return (shared_.info.caps & FI_HMEM) != 0 && enrol(sample, FI_SEND | FI_RECV, trial) == 0;
  }

 private:
  static constexpr const char* registering = "register memory (is `ulimit -l` unlimited?)";

  struct kept_memory {
    os::mapping memory;
    std::size_t bytes;
    owned<fid_mr> registration{};
  };

  // Whether all operations have ended.
  [[gnu::cold]] bool drain() try {
    while (!pending().empty() && poll()) {
    }
    return pending().empty();
  } catch (const std::exception&) {
    return false;
  }

  int enrol(const cargo& what, std::uint64_t access, owned<fid_mr>& into) {
    const iovec range{what.data, what.bytes};
    fi_mr_attr wanted{};
    wanted.mr_iov = &range;
    wanted.iov_count = 1;
    wanted.access = access;
    wanted.requested_key = ++keys_;
    wanted.iface = std::array{FI_HMEM_SYSTEM, FI_HMEM_CUDA, FI_HMEM_ROCR}[static_cast<std::size_t>(what.where.in)];
    wanted.device.reserved = what.where.device;  // the union's members are all an int at its start
    fid_mr* made = nullptr;
    if (const int result = fi_mr_regattr(domain_.get(), &wanted, 0, &made); result != 0) return result;
    into.reset(made);
    if (!shared_.demands(FI_MR_ENDPOINT)) return 0;
    const int result = fi_mr_bind(made, &self_->fid, 0);
    return result != 0 ? result : fi_mr_enable(made);
  }

  // The descriptor that the provider wants with these bytes.
  void* describe(const cargo& what, std::uint64_t access, operation& op) {
    if (what.where.on_host() && !shared_.demands(FI_MR_LOCAL)) return nullptr;
    for (const kept_memory& k : kept_)
      if (reinterpret_cast<std::uintptr_t>(what.data) - reinterpret_cast<std::uintptr_t>(k.memory.get()) < k.bytes)
        return fi_mr_desc(k.registration.get());
    owned<fid_mr> registration;
    fi_.check(enrol(what, access, registration), registering);
    return fi_mr_desc(static_cast<fid_mr*>(op.handle = registration.release()));
  }

  static void unregister(operation& op) {
    const owned<fid_mr> ending{static_cast<fid_mr*>(std::exchange(op.handle, nullptr))};
  }

  bool started(operation& op, ssize_t result) {
    if (result == -FI_EAGAIN) return unregister(op), false;
    begin(op);
    if (result != 0) finish(op, fi_.cause(result));
    return true;
  }

  void finish(operation& op, const char* cause) {
    unregister(op);
    end(op, cause);
  }

  // An injected message has no operation. It fails when its peer has died, which the control thread finds out too.
  [[gnu::cold]] void read_error() {
    fi_cq_err_entry entry{};
    const ssize_t count = fi_cq_readerr(queue_.get(), &entry, 0);
    if (count == -FI_EAGAIN) return;
    fi_.check(count, "read its error queue");
    const auto found = std::ranges::find(pending(), entry.op_context);
    if (found != pending().end()) finish(**found, fi_.cause(-std::abs(entry.err)));
  }

  provision& shared_;
  const library& fi_;
  std::uint32_t keys_ = 0;
  owned<fid_domain> domain_;
  std::vector<kept_memory> kept_;
  owned<fid_av> peers_;
  owned<fid_cq> queue_;
  owned<fid_ep> self_;
};

}  // namespace rondo::detail::ofi
