// Creating, querying and destroying a communicator, and allocating shared memory.
#include "communicator.hpp"

#include <cstddef>
#include <memory>

#include "call.hpp"

struct rondo_memory {
  rondo::shared_array<std::byte> bytes;
};

using rondo_c::create;
using rondo_c::guarded;
using rondo_c::no_location;
using rondo_c::required;
using rondo_c::world_of;

static_assert(RONDO_NO_RANK == rondo::no_rank && RONDO_ANY_RANK == rondo::any_rank && RONDO_ANY_TAG == rondo::any_tag &&
              RONDO_NO_COLOR == rondo::no_color);
static_assert(RONDO_FOREVER == rondo::forever.count());

namespace {

rondo::communicator join_with_gpu(const rondo::job& job, rondo::options options, rondo_c::named_gpu gpu) {
  rondo_c::use_vendor(gpu.vendor);
  options.device = gpu.device;
  return rondo::gpu_view::join(job, options);
}

// What is split, shrunk or grown from a view takes GPU memory too.
rondo_communicator* handle_like(const rondo_communicator& parent, rondo::communicator child) {
  auto* const handle = new rondo_communicator{std::move(child)};
  handle->on_gpu = parent.on_gpu;
  handle->stream = parent.stream;
  return handle;
}

}  // namespace

rondo_status rondo_join(const rondo_job* job, const rondo_options* options, rondo_communicator** communicator) {
  return create(communicator, [&] {
    const rondo::job which = job != nullptr ? job->impl : rondo::job::detect();
    if (options != nullptr && options->gpu)
      return new rondo_communicator{join_with_gpu(which, options->impl, *options->gpu)};
    return new rondo_communicator{rondo::communicator{which, rondo_c::or_defaults(options)}};
  });
}

rondo_status rondo_split(rondo_communicator* communicator, int color, int key, rondo_communicator** part) {
  return create(part, [&] {
    rondo::communicator result = world_of(communicator).split(color, key, no_location);
    return result ? handle_like(*communicator, std::move(result)) : nullptr;
  });
}

rondo_status rondo_subgroup(rondo_communicator* communicator, const int* ranks, int count, const char* tag,
                            const int* labels, double timeout, rondo_communicator** part) {
  return create(part, [&] {
    if (count < 1) rondo_c::refuse("a subgroup needs at least one rank");
    const std::vector<int> members(required(ranks, "the list of ranks"), ranks + count);
    rondo::subgroup_options given{.tag = tag != nullptr ? tag : ""};
    if (labels != nullptr) given.labels.assign(labels, labels + count);
    if (timeout != 0) given.timeout = rondo::duration{timeout};
    rondo::communicator result = world_of(communicator).subgroup(members, given);
    return handle_like(*communicator, std::move(result));
  });
}

rondo_status rondo_shrink(rondo_communicator* communicator, rondo_communicator** survivors) {
  return create(survivors, [&] {
    rondo::communicator result = world_of(communicator).shrink(no_location);
    return handle_like(*communicator, std::move(result));
  });
}

rondo_status rondo_open(rondo_communicator* communicator, char** ticket) {
  return create(ticket, [&] { return rondo_c::copy_of(world_of(communicator).open(no_location)); });
}

rondo_status rondo_grow(rondo_communicator* communicator, rondo_communicator** larger) {
  return create(larger, [&] {
    rondo::communicator result = world_of(communicator).grow(no_location);
    return result ? handle_like(*communicator, std::move(result)) : nullptr;
  });
}

rondo_status rondo_check(rondo_communicator* communicator) {
  return guarded([&] { world_of(communicator).check(); });
}

rondo_status rondo_close(rondo_communicator* communicator) {
  return guarded([&] { world_of(communicator).close(no_location); });
}

rondo_status rondo_abort(rondo_communicator* communicator, const char* reason) {
  return guarded([&] { world_of(communicator).abort(reason != nullptr ? reason : "no reason was given"); });
}

rondo_status rondo_refuse(rondo_communicator* communicator, const char* complaint) {
  return guarded(
      [&] { world_of(communicator).refuse(complaint != nullptr ? complaint : "a bad argument", no_location); });
}

bool rondo_c::are_all_ready(rondo_communicator* communicator, double seconds) noexcept {
  bool ready = false;
  guarded([&] { ready = world_of(communicator).are_all_ready(rondo::duration{seconds}); });
  return ready;
}

rondo_status rondo_c::leave_unhandled(rondo_communicator* communicator, const char* call) noexcept {
  return guarded([&] { world_of(communicator).leave_unhandled(call); });
}

void rondo_destroy(rondo_communicator* communicator) { delete communicator; }

int rondo_prepare_to_exit(int status) { return rondo::prepare_to_exit(status); }

int rondo_rank(const rondo_communicator* communicator) {
  return communicator != nullptr ? communicator->world.rank() : -1;
}

int rondo_size(const rondo_communicator* communicator) {
  return communicator != nullptr ? communicator->world.size() : -1;
}

int rondo_local_rank(const rondo_communicator* communicator) {
  return communicator != nullptr ? communicator->world.local_rank() : -1;
}

int rondo_local_size(const rondo_communicator* communicator) {
  return communicator != nullptr ? communicator->world.local_size() : -1;
}

int rondo_previous_rank(const rondo_communicator* communicator, int rank) {
  if (communicator == nullptr || rank < 0 || rank >= std::ssize(*communicator->previous_ranks)) return -1;
  return (*communicator->previous_ranks)[static_cast<std::size_t>(rank)];
}

uint64_t rondo_last_call(const rondo_communicator* communicator) {
  return communicator != nullptr ? communicator->world.last_call() : 0;
}

uint64_t rondo_last_common_call(const rondo_communicator* communicator) {
  return communicator != nullptr ? communicator->world.last_common_call() : 0;
}

rondo_status rondo_stats(const rondo_communicator* communicator, rondo_statistics* totals) {
  return guarded([&] {
    const rondo::statistics now = world_of(communicator).stats();
    *required(totals, "the place for the result") = {now.calls, now.messages, now.bytes, now.waiting.count()};
  });
}

rondo_status rondo_describe(const rondo_communicator* communicator, char** text) {
  return create(text, [&] { return rondo_c::copy_of(world_of(communicator).describe()); });
}

rondo_status rondo_allocate(rondo_communicator* communicator, uint64_t bytes, rondo_memory** memory) {
  return create(memory, [&] {
    rondo::communicator& world = world_of(communicator);
    if (communicator->on_gpu) return new rondo_memory{rondo::gpu_view{world}.allocate(bytes, no_location)};
    return new rondo_memory{world.allocate<std::byte>(bytes, no_location)};
  });
}

void* rondo_memory_data(rondo_memory* memory) { return memory != nullptr ? memory->bytes.data() : nullptr; }
void rondo_memory_destroy(rondo_memory* memory) { delete memory; }
