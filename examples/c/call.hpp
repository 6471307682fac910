// The arguments of any call, as plain data. The C functions fill them in. So does the Python binding, which knows its
// buffers' real lengths and has the library check them.
#pragma once

#include <cstdint>
#include <span>

#include "rondo.h"

namespace rondo_c {

// clang-format off
enum class call_kind : std::uint8_t {
  barrier, broadcast, allreduce, reduce, scan, exscan,
  reduce_scatter, allgather, gather, scatter, alltoall,
  reduce_scatterv, allgatherv, gatherv, scatterv, alltoallv,
  send, recv, sendrecv,
};
// clang-format on

struct buffer {
  const void* data = nullptr;
  std::uint64_t count = 0;
  rondo_type type = RONDO_BYTE;
  std::uint64_t element_size = 1;  // only for RONDO_BYTE, which stands for any element that is not a number
};

// A broadcast and a recv have only `out`. For a send, `root` is the destination.
struct call_args {
  call_kind kind;
  buffer in{}, out{};
  int root = 0;
  rondo_op op = RONDO_SUM;
  std::span<const std::uint64_t> counts{}, out_counts{};
  int from = RONDO_NO_RANK, tag = 0;
};

rondo_status issue(rondo_communicator* communicator, const call_args& given, const rondo_mode* mode) noexcept;

}  // namespace rondo_c
