// A libfabric that forwards to the real one, but imposes every requirement that the verbs, efa and cxi providers may,
// and aborts on a violation. It also returns FI_EAGAIN at random until it is polled, and reverses its completions.
#include "strict_fabric.hpp"

#include <dlfcn.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <utility>
#include <vector>

extern "C" {
strict_controls strict;
}

namespace {

constexpr int modes = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_HMEM | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
constexpr std::size_t longest_message = 100'003, longest_inject = 80;
constexpr std::uint64_t usable_tag = (std::uint64_t{1} << 48) - 1;
constexpr char poison = 0x5a;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "strict libfabric: %s\n", rule);
  std::abort();
}

#define REAL(name) reinterpret_cast<decltype(&(name))>(::dlsym(::dlopen(REAL_LIBFABRIC, RTLD_NOW), #name))

struct registration : fid_mr {
  const char *first = nullptr, *last = nullptr;
  std::uint64_t access = 0;
  bool of_device = false, enabled = false;
  ::fid* endpoint = nullptr;
};

struct posted {
  fid* endpoint;
  const registration* memory;
  bool cancelled = false;
};

// Each table of functions is replaced by a copy with some entries changed. One provider serves the whole process.
template <class Table>
struct hooks {
  Table* real = nullptr;
  Table own{};

  void install(Table*& table, auto change) {
    if (real == nullptr) {
      real = table;
      own = *table;
      change(own);
    }
    table = &own;
  }
};

struct {  // NOLINT(*-generator-seed): the same refusals every time
  std::mutex lock;
  std::set<registration*> registrations;
  std::map<void*, posted> pending;  // by context
  std::map<fid*, fid*> queue_of;
  std::set<fid*> full;                        // queues that must be read before their endpoints take more
  std::map<fid*, std::vector<void*>> broken;  // the error queues
  std::minstd_rand random;
  hooks<fi_ops_fabric> fabric;
  hooks<fi_ops_domain> domain;
  hooks<fi_ops_mr> memory;
  hooks<fi_ops> endpoint;
  hooks<fi_ops_ep> cancelling;
  hooks<fi_ops_tagged> tagged;
  hooks<fi_ops_cq> queue;
} all;

void* view(const void* address) {
  return strict.device_view != nullptr ? strict.device_view(address) : const_cast<void*>(address);
}

void require_mapped(const registration& r) {
  const std::size_t into_page = reinterpret_cast<std::uintptr_t>(r.first) % 4096;
  require(::msync(const_cast<char*>(r.first) - into_page, 1, MS_ASYNC) == 0, "a registration has outlived its memory");
}

int close_registration(fid* self) {
  auto* const r = static_cast<registration*>(reinterpret_cast<fid_mr*>(self));
  const std::scoped_lock guard{all.lock};
  require_mapped(*r);
  for (const auto& [context, op] : all.pending)
    require(op.memory != r || op.cancelled, "a registration is closed in use");
  require(all.registrations.erase(r) == 1, "a registration is closed twice");
  --strict.registrations;
  delete r;
  return 0;
}

int register_memory(fid* /*domain*/, const fi_mr_attr* attributes, std::uint64_t /*flags*/, fid_mr** opened) {
  static fi_ops functions = [] {
    fi_ops some{};
    some.close = close_registration;
    some.bind = [](fid* self, fid* to, std::uint64_t) {
      reinterpret_cast<registration*>(self)->endpoint = to;
      return 0;
    };
    some.control = [](fid* self, int command, void*) {
      auto& r = *reinterpret_cast<registration*>(self);
      require(command == FI_ENABLE && r.endpoint != nullptr, "a registration is enabled before it is bound");
      r.enabled = true;
      return 0;
    };
    return some;
  }();
  const iovec range = attributes->mr_iov[0];
  require((view(range.iov_base) != range.iov_base) == (attributes->iface != FI_HMEM_SYSTEM),
          "memory is not what it is said to be");
  if (reinterpret_cast<std::uintptr_t>(strict.unregistrable.load()) - reinterpret_cast<std::uintptr_t>(range.iov_base) <
      range.iov_len)
    return -FI_EFAULT;
  auto* const r = new registration{};
  r->fid.ops = &functions;
  r->mem_desc = r;
  r->first = static_cast<char*>(range.iov_base);
  r->last = r->first + range.iov_len;
  r->access = attributes->access;
  r->of_device = attributes->iface != FI_HMEM_SYSTEM;
  const std::scoped_lock guard{all.lock};
  all.registrations.insert(r);
  ++strict.registrations;
  *opened = r;
  return 0;
}

// Whether to return FI_EAGAIN. The caller holds the lock.
bool refuses(fid_ep* self) {
  const auto& queue = all.queue_of.at(&self->fid);
  if (all.random() % 16 == 0) all.full.insert(queue);
  return all.full.contains(queue);
}

// Checks a send or receive, and calls `pass` to post it to the real library. The caller's context is filled with poison
// while the request is pending, to show if anything else writes to it.
ssize_t post(fid_ep* self, const void* buffer, std::size_t bytes, void* descriptor, std::uint64_t tag, void* context,
             std::uint64_t access, auto pass) {
  std::unique_lock guard{all.lock};
  auto* const r = static_cast<registration*>(descriptor);
  const auto* const first = static_cast<const char*>(buffer);
  require(bytes <= longest_message && tag <= usable_tag, "a message or its tag is too long");
  if (r != nullptr || !strict.registers_by_itself) {
    require(all.registrations.contains(r) && r->first <= first && first + bytes <= r->last,
            "a buffer is not registered");
    require(r->enabled && r->endpoint == &self->fid && (r->access & access) != 0,
            "a registration does not fit its use");
  }
  require(context != nullptr && !all.pending.contains(context), "a context is in use");
  if (refuses(self)) return -FI_EAGAIN;
  const bool long_send = access == FI_SEND && bytes == longest_message;
  if (long_send && strict.holds_long_sends) return -FI_EAGAIN;
  if (long_send) strict.last_long_send = buffer;
  if (long_send && strict.breaks_long_sends) {
    all.broken[all.queue_of.at(&self->fid)].push_back(context);
  } else {
    guard.unlock();
    if (const ssize_t result = pass(view(buffer)); result != 0) return result;
    guard.lock();
  }
  if (access == FI_SEND) ++strict.sends;
  if (r != nullptr && r->of_device) strict.device_bytes += bytes;
  all.pending[context] = {&self->fid, r};
  std::memset(context, poison, sizeof(fi_context2));
  return 0;
}

void retire(void* context) {
  const auto* const bytes = static_cast<const char*>(context);
  if (all.pending.erase(context) != 0)
    require(std::count(bytes, bytes + sizeof(fi_context2), poison) == sizeof(fi_context2),
            "a pending context was touched");
}

void hook_tagged(fi_ops_tagged& own) {
  own.send = [](fid_ep* self, const void* buffer, std::size_t bytes, void* descriptor, fi_addr_t to, std::uint64_t tag,
                void* context) {
    const bool is_lost = strict.loses_long_sends && bytes == longest_message;
    return post(self, buffer, bytes, descriptor, tag, context, FI_SEND, [&](void* seen) {
      return all.tagged.real->send(self, seen, is_lost ? 0 : bytes, nullptr, to, is_lost ? usable_tag : tag, context);
    });
  };
  own.recv = [](fid_ep* self, void* buffer, std::size_t bytes, void* descriptor, fi_addr_t from, std::uint64_t tag,
                std::uint64_t ignored, void* context) {
    return post(self, buffer, bytes, descriptor, tag | ignored, context, FI_RECV, [&](void* seen) {
      return all.tagged.real->recv(self, seen, bytes, nullptr, from, tag, ignored, context);
    });
  };
  own.inject = [](fid_ep* self, const void* buffer, std::size_t bytes, fi_addr_t to, std::uint64_t tag) -> ssize_t {
    require(bytes <= longest_inject && tag <= usable_tag && view(buffer) == buffer, "this cannot be injected");
    if (const std::scoped_lock guard{all.lock}; refuses(self)) return -FI_EAGAIN;
    const ssize_t result = strict.drops_everything ? 0 : all.tagged.real->inject(self, buffer, bytes, to, tag);
    if (result == 0) ++strict.injected;
    return result;
  };
}

// As with cxi, an endpoint cannot be closed while registrations are bound to it.
int close_endpoint(fid* self) {
  const std::scoped_lock guard{all.lock};
  if (std::ranges::count(all.registrations, self, &registration::endpoint) != 0) return -FI_EBUSY;
  std::erase_if(all.pending, [&](const auto& entry) { return entry.second.endpoint == self; });
  all.broken.erase(all.queue_of[self]);
  --strict.endpoints;
  return all.endpoint.real->close(self);
}

int open_endpoint(fid_domain* in, fi_info* info, fid_ep** opened, void* context) {
  if (info->ep_attr->type != FI_EP_RDM)
    return all.domain.real->endpoint(in, info, opened, context);  // the provider's own
  const std::scoped_lock guard{all.lock};
  if (const int result = all.domain.real->endpoint(in, reinterpret_cast<fi_info*>(info->handle), opened, context);
      result != 0)
    return result;
  ++strict.endpoints;
  all.tagged.install((*opened)->tagged, hook_tagged);
  all.endpoint.install((*opened)->fid.ops, [](fi_ops& own) {
    own.close = close_endpoint;
    own.bind = [](fid* self, fid* to, std::uint64_t flags) {
      if (const std::scoped_lock binding{all.lock}; to->fclass == FI_CLASS_CQ) all.queue_of[self] = to;
      return all.endpoint.real->bind(self, to, flags);
    };
  });
  all.cancelling.install((*opened)->ops, [](fi_ops_ep& own) {
    own.cancel = [](fid* self, void* which) {
      if (const std::scoped_lock cancelling{all.lock}; all.pending.contains(which)) all.pending[which].cancelled = true;
      return all.cancelling.real->cancel(self, which);
    };
  });
  return 0;
}

void hook_queue(fi_ops_cq& own) {
  own.read = [](fid_cq* self, void* into, std::size_t most) -> ssize_t {
    std::unique_lock guard{all.lock};
    all.full.erase(&self->fid);
    if (!all.broken[&self->fid].empty()) return -FI_EAVAIL;
    guard.unlock();
    const ssize_t count = all.queue.real->read(self, into, most);
    auto* const entries = static_cast<fi_cq_msg_entry*>(into);
    guard.lock();
    for (ssize_t i = 0; i < count; ++i) retire(entries[i].op_context);
    std::reverse(entries, entries + std::max<ssize_t>(count, 0));
    return count;
  };
  own.readerr = [](fid_cq* self, fi_cq_err_entry* entry, std::uint64_t flags) -> ssize_t {
    const std::scoped_lock guard{all.lock};
    if (std::vector<void*>& waiting = all.broken[&self->fid]; !waiting.empty()) {
      entry->op_context = waiting.back();
      entry->err = FI_EREMOTEIO;
      waiting.pop_back();
    } else if (const ssize_t count = all.queue.real->readerr(self, entry, flags); count != 1) {
      return count;
    }
    retire(entry->op_context);
    return 1;
  };
}

int open_domain(fid_fabric* in, fi_info* info, fid_domain** opened, void* context) {
  const std::scoped_lock guard{all.lock};
  if (strict.domain_error != 0) return strict.domain_error;
  const char* const uuid = std::getenv("FI_OPX_UUID");
  strict.job_key = uuid != nullptr
                       ? uuid
                       : std::string{info->ep_attr->auth_key, info->ep_attr->auth_key + info->ep_attr->auth_key_size};
  if (const int result = all.fabric.real->domain(in, reinterpret_cast<fi_info*>(info->handle), opened, context);
      result != 0)
    return result;
  all.memory.install((*opened)->mr, [](fi_ops_mr& own) { own.regattr = register_memory; });
  all.domain.install((*opened)->ops, [](fi_ops_domain& own) {
    own.endpoint = open_endpoint;
    own.cq_open = [](fid_domain* self, fi_cq_attr* attributes, fid_cq** queue, void* its_context) {
      if (attributes->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
      require(attributes->format == FI_CQ_FORMAT_MSG, "this wrapper reads only one format");
      const std::scoped_lock opening{all.lock};
      const int result = all.domain.real->cq_open(self, attributes, queue, its_context);
      if (result == 0) all.queue.install((*queue)->ops, hook_queue);
      return result;
    };
  });
  return 0;
}

const char* real_provider = nullptr;

// It has no `close`, so libfabric does not free it.
fid_nic* adapter() {
  static fi_link_attr link{};
  static fid_nic only{};
  link.speed = strict.bits_per_second;
  only.link_attr = &link;
  return &only;
}

}  // namespace

// Each entry keeps the real provider's as its `handle`.
int fi_getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags, const fi_info* hints,
               fi_info** info) {
  if (hints == nullptr) return REAL(fi_getinfo)(version, node, service, flags, hints, info);
  const int required = strict.registers_by_itself ? modes & ~FI_MR_LOCAL : modes;
  const bool obeys = (hints->mode & FI_CONTEXT2) != 0 && (hints->domain_attr->mr_mode & required) == required;
  if (!obeys || ((hints->caps & FI_HMEM) != 0 && strict.device_view == nullptr)) return -FI_ENODATA;
  fi_info plain = *hints;
  plain.caps &= ~FI_HMEM;
  const int result = REAL(fi_getinfo)(version, node, service, flags, &plain, info);
  const std::scoped_lock guard{all.lock};
  for (fi_info* entry = result == 0 ? *info : nullptr; entry != nullptr; entry = entry->next) {
    fi_info* const real = fi_dupinfo(entry);
    if (real_provider == nullptr) real_provider = ::strdup(real->fabric_attr->prov_name);
    entry->handle = reinterpret_cast<fid_t>(real);
    entry->caps |= hints->caps;
    entry->mode = FI_CONTEXT2;
    entry->domain_attr->mr_mode = hints->domain_attr->mr_mode & modes;
    if (strict.bits_per_second != 0) entry->nic = adapter();
    entry->domain_attr->data_progress = entry->domain_attr->control_progress = FI_PROGRESS_MANUAL;
    entry->ep_attr->mem_tag_format = 0xaaaaaaaaaaaaaaaa & usable_tag;
    entry->ep_attr->max_msg_size = longest_message;
    entry->tx_attr->inject_size = longest_inject;
    if (strict.provider != nullptr) std::free(std::exchange(entry->fabric_attr->prov_name, ::strdup(strict.provider)));
  }
  return result;
}

void fi_freeinfo(fi_info* info) {
  for (fi_info* entry = info; entry != nullptr; entry = entry->next)
    REAL(fi_freeinfo)(reinterpret_cast<fi_info*>(std::exchange(entry->handle, nullptr)));
  REAL(fi_freeinfo)(info);
}

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  const std::scoped_lock guard{all.lock};
  fi_fabric_attr real = *attr;
  real.prov_name = const_cast<char*>(real_provider);
  const int result = REAL(fi_fabric)(&real, fabric, context);
  if (result == 0) all.fabric.install((*fabric)->ops, [](fi_ops_fabric& own) { own.domain = open_domain; });
  return result;
}

fi_info* fi_dupinfo(const fi_info* info) { return REAL(fi_dupinfo)(info); }
std::uint32_t fi_version() { return REAL(fi_version)(); }
const char* fi_strerror(int errnum) { return REAL(fi_strerror)(errnum); }
