// The C interface's collectives and messages. Each computes its buffers' lengths from its counts.
#include <algorithm>
#include <numeric>

#include "call.hpp"

namespace {

using rondo_c::call_kind;
using rondo_c::issue;

// A v-collective's counts, this rank's count, and the length of the buffer that holds all shares. Missing counts and
// overflow need no check here: the library rejects them before it looks at the lengths.
struct share_counts {
  share_counts(const rondo_communicator* communicator, const uint64_t* counts,
               const uint64_t* displacements = nullptr) {
    if (communicator == nullptr || counts == nullptr) return;
    each = {counts, static_cast<std::size_t>(rondo_size(communicator))};
    mine = counts[rondo_rank(communicator)];
    if (displacements == nullptr) {
      all = std::reduce(each.begin(), each.end());
      return;
    }
    offsets = {displacements, each.size()};
    for (std::size_t rank = 0; rank < each.size(); ++rank)
      if (each[rank] != 0) all = std::max(all, each[rank] + offsets[rank]);
  }

  std::span<const uint64_t> each, offsets;
  uint64_t mine = 0, all = 0;
};

const uint64_t* only_at_root(const rondo_communicator* communicator, int root, const uint64_t* counts) {
  return rondo_rank(communicator) == root ? counts : nullptr;
}

uint64_t total_count(const rondo_communicator* communicator, uint64_t share) {
  uint64_t all = 0;
  return __builtin_mul_overflow(share, rondo_size(communicator), &all) ? UINT64_MAX : all;
}

}  // namespace

rondo_status rondo_barrier(rondo_communicator* communicator, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::barrier};
  return issue(communicator, args, mode);
}

rondo_status rondo_broadcast(rondo_communicator* communicator, void* data, uint64_t count, rondo_type type, int root,
                             const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::broadcast, .out = {data, count, type}, .root = root};
  return issue(communicator, args, mode);
}

rondo_status rondo_allreduce(rondo_communicator* communicator, const void* in, void* out, uint64_t count,
                             rondo_type type, rondo_op op, const rondo_mode* mode) {
  const rondo_c::call_args args{
      .kind = call_kind::allreduce, .in = {in, count, type}, .out = {out, count, type}, .op = op};
  return issue(communicator, args, mode);
}

// NOLINTBEGIN(readability-non-const-parameter): the call writes to `out`
rondo_status rondo_allreduce_compressed(rondo_communicator* communicator, const float* in, float* out, uint64_t count,
                                        rondo_op op, rondo_codec codec, float* residual, const rondo_mode* mode) {
  rondo_c::compression wanted{codec};
  if (residual != nullptr) wanted.residual = {residual, count};
  const rondo_c::call_args args{.kind = call_kind::allreduce,
                                .in = {in, count, RONDO_FLOAT32},
                                .out = {out, count, RONDO_FLOAT32},
                                .op = op,
                                .compressed = &wanted};
  return issue(communicator, args, mode);
}
// NOLINTEND(readability-non-const-parameter)

rondo_status rondo_reduce(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                          int root, rondo_op op, const rondo_mode* mode) {
  const rondo_c::call_args args{
      .kind = call_kind::reduce, .in = {in, count, type}, .out = {out, count, type}, .root = root, .op = op};
  return issue(communicator, args, mode);
}

rondo_status rondo_scan(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                        rondo_op op, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::scan, .in = {in, count, type}, .out = {out, count, type}, .op = op};
  return issue(communicator, args, mode);
}

rondo_status rondo_exscan(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                          rondo_op op, const rondo_mode* mode) {
  const rondo_c::call_args args{
      .kind = call_kind::exscan, .in = {in, count, type}, .out = {out, count, type}, .op = op};
  return issue(communicator, args, mode);
}

rondo_status rondo_reduce_scatter(rondo_communicator* communicator, const void* in, void* out, uint64_t count,
                                  rondo_type type, rondo_op op, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::reduce_scatter,
                                .in = {in, total_count(communicator, count), type},
                                .out = {out, count, type},
                                .op = op};
  return issue(communicator, args, mode);
}

rondo_status rondo_allgather(rondo_communicator* communicator, const void* in, void* out, uint64_t count,
                             rondo_type type, const rondo_mode* mode) {
  const rondo_c::call_args args{
      .kind = call_kind::allgather, .in = {in, count, type}, .out = {out, total_count(communicator, count), type}};
  return issue(communicator, args, mode);
}

rondo_status rondo_gather(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                          int root, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::gather,
                                .in = {in, count, type},
                                .out = {out, total_count(communicator, count), type},
                                .root = root};
  return issue(communicator, args, mode);
}

rondo_status rondo_scatter(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                           int root, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::scatter,
                                .in = {in, total_count(communicator, count), type},
                                .out = {out, count, type},
                                .root = root};
  return issue(communicator, args, mode);
}

rondo_status rondo_alltoall(rondo_communicator* communicator, const void* in, void* out, uint64_t count,
                            rondo_type type, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::alltoall,
                                .in = {in, total_count(communicator, count), type},
                                .out = {out, total_count(communicator, count), type}};
  return issue(communicator, args, mode);
}

rondo_status rondo_reduce_scatterv(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                                   rondo_type type, rondo_op op, const rondo_mode* mode) {
  const share_counts split{communicator, counts};
  const rondo_c::call_args args{.kind = call_kind::reduce_scatterv,
                                .in = {in, split.all, type},
                                .out = {out, split.mine, type},
                                .op = op,
                                .counts = split.each};
  return issue(communicator, args, mode);
}

rondo_status rondo_allgatherv(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                              rondo_type type, const rondo_mode* mode) {
  return rondo_allgatherv_at(communicator, in, out, counts, nullptr, type, mode);
}

rondo_status rondo_gatherv(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                           rondo_type type, int root, const rondo_mode* mode) {
  if (counts == nullptr)
    return rondo_refuse(communicator, "counts is NULL; rondo_gatherv_at needs them only at the root");
  const uint64_t mine = share_counts{communicator, counts}.mine;
  return rondo_gatherv_at(communicator, in, mine, out, counts, nullptr, type, root, mode);
}

rondo_status rondo_scatterv(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                            rondo_type type, int root, const rondo_mode* mode) {
  if (counts == nullptr)
    return rondo_refuse(communicator, "counts is NULL; rondo_scatterv_at needs them only at the root");
  const uint64_t mine = share_counts{communicator, counts}.mine;
  return rondo_scatterv_at(communicator, in, counts, nullptr, out, mine, type, root, mode);
}

rondo_status rondo_alltoallv(rondo_communicator* communicator, const void* in, const uint64_t* in_counts, void* out,
                             const uint64_t* out_counts, rondo_type type, const rondo_mode* mode) {
  return rondo_alltoallv_at(communicator, in, in_counts, nullptr, out, out_counts, nullptr, type, mode);
}

rondo_status rondo_allgatherv_at(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                                 const uint64_t* displacements, rondo_type type, const rondo_mode* mode) {
  const share_counts split{communicator, counts, displacements};
  const rondo_c::call_args args{.kind = call_kind::allgatherv,
                                .in = {in, split.mine, type},
                                .out = {out, split.all, type},
                                .counts = split.each,
                                .displacements = split.offsets};
  return issue(communicator, args, mode);
}

rondo_status rondo_gatherv_at(rondo_communicator* communicator, const void* in, uint64_t in_count, void* out,
                              const uint64_t* counts, const uint64_t* displacements, rondo_type type, int root,
                              const rondo_mode* mode) {
  const share_counts split{communicator, only_at_root(communicator, root, counts), displacements};
  const rondo_c::call_args args{.kind = call_kind::gatherv,
                                .in = {in, in_count, type},
                                .out = {out, split.all, type},
                                .root = root,
                                .counts = split.each,
                                .displacements = split.offsets};
  return issue(communicator, args, mode);
}

rondo_status rondo_scatterv_at(rondo_communicator* communicator, const void* in, const uint64_t* counts,
                               const uint64_t* displacements, void* out, uint64_t out_count, rondo_type type, int root,
                               const rondo_mode* mode) {
  const share_counts split{communicator, only_at_root(communicator, root, counts), displacements};
  const rondo_c::call_args args{.kind = call_kind::scatterv,
                                .in = {in, split.all, type},
                                .out = {out, out_count, type},
                                .root = root,
                                .counts = split.each,
                                .displacements = split.offsets};
  return issue(communicator, args, mode);
}

rondo_status rondo_alltoallv_at(rondo_communicator* communicator, const void* in, const uint64_t* in_counts,
                                const uint64_t* in_displacements, void* out, const uint64_t* out_counts,
                                const uint64_t* out_displacements, rondo_type type, const rondo_mode* mode) {
  const share_counts sent{communicator, in_counts, in_displacements};
  const share_counts received{communicator, out_counts, out_displacements};
  const rondo_c::call_args args{.kind = call_kind::alltoallv,
                                .in = {in, sent.all, type},
                                .out = {out, received.all, type},
                                .counts = sent.each,
                                .out_counts = received.each,
                                .displacements = sent.offsets,
                                .out_displacements = received.offsets};
  return issue(communicator, args, mode);
}

rondo_status rondo_send(rondo_communicator* communicator, const void* data, uint64_t count, rondo_type type, int to,
                        int tag, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::send, .in = {data, count, type}, .root = to, .tag = tag};
  return issue(communicator, args, mode);
}

rondo_status rondo_recv(rondo_communicator* communicator, void* data, uint64_t count, rondo_type type, int from,
                        int tag, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::recv, .out = {data, count, type}, .from = from, .tag = tag};
  return issue(communicator, args, mode);
}

rondo_status rondo_recv_up_to(rondo_communicator* communicator, void* data, uint64_t count, rondo_type type,
                              rondo_received* result, int from, int tag, const rondo_mode* mode) {
  const rondo_c::call_args args{
      .kind = call_kind::recv_up_to, .out = {data, count, type}, .from = from, .tag = tag, .result = result};
  return issue(communicator, args, mode);
}

rondo_status rondo_sendrecv(rondo_communicator* communicator, const void* in, uint64_t in_count, int to, void* out,
                            uint64_t out_count, int from, rondo_type type, int tag, const rondo_mode* mode) {
  const rondo_c::call_args args{.kind = call_kind::sendrecv,
                                .in = {in, in_count, type},
                                .out = {out, out_count, type},
                                .root = to,
                                .from = from,
                                .tag = tag};
  return issue(communicator, args, mode);
}
