// The arguments of any call, as plain data. The C functions fill them in. So does the Python binding, which knows its
// buffers' real lengths and has the library check them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "rondo.h"

namespace rondo_c {

// clang-format off
enum class call_kind : std::uint8_t {
  barrier, broadcast, allreduce, reduce, scan, exscan,
  reduce_scatter, allgather, gather, scatter, alltoall,
  reduce_scatterv, allgatherv, gatherv, scatterv, alltoallv,
  send, recv, recv_up_to, sendrecv,
};
// clang-format on

struct buffer {
  const void* data = nullptr;
  std::uint64_t count = 0;
  rondo_type type = RONDO_BYTE;
  std::uint64_t element_size = 1;  // only for RONDO_BYTE, which stands for any element that is not a number
};

// A place in the source of another language, which must last as long as the process. GCC and Clang lay out what a
// std::source_location points to in just this way.
struct call_site {
  const char* file;
  const char* function;
  unsigned line, column;
};

struct compression {
  rondo_codec codec = RONDO_CODEC_NONE;
  std::optional<std::span<float>> residual{};
};

// A broadcast and a recv have only `out`. For a send, `root` is the destination.
struct call_args {
  call_kind kind;
  buffer in{}, out{};
  int root = 0;
  rondo_op op = RONDO_SUM;
  std::span<const std::uint64_t> counts{}, out_counts{};
  int from = RONDO_NO_RANK, tag = 0;
  rondo_received* result = nullptr;
  const call_site* site = nullptr;

  // Called with `context` just before an async call's request ends. It must not use the communicator.
  void (*on_completion)(void* context) = nullptr;
  void* context = nullptr;

  const rondo_accumulator* accumulator = nullptr;                       // in an allreduce, it takes the place of `in`
  std::span<const std::uint64_t> displacements{}, out_displacements{};  // empty for packed shares
  const compression* compressed = nullptr;                              // for an allreduce
};

rondo_status issue(rondo_communicator* communicator, const call_args& given, const rondo_mode* mode) noexcept;

// As the communicator's members of those names. The first is false after any failure.
bool are_all_ready(rondo_communicator* communicator, double seconds) noexcept;
rondo_status leave_unhandled(rondo_communicator* communicator, const char* call) noexcept;

}  // namespace rondo_c
