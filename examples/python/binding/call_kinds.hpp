// What each kind of call does with this rank's buffers.
#pragma once

#include <call.hpp>

namespace rondo_python {

using rondo_c::call_kind;

// Whether the library writes to this rank's `out`.
inline bool is_written(const rondo_c::call_args& args, int rank) {
  if (args.kind == call_kind::broadcast) return rank != args.root;
  const bool to_root =
      args.kind == call_kind::reduce || args.kind == call_kind::gather || args.kind == call_kind::gatherv;
  return !to_root || rank == args.root;
}

// Whether the library reads this rank's `in`.
inline bool is_read(const rondo_c::call_args& args, int rank) {
  return (args.kind != call_kind::scatter && args.kind != call_kind::scatterv) || rank == args.root;
}

inline bool is_message(call_kind kind) { return kind >= call_kind::send; }
inline bool has_shares(call_kind kind) { return kind >= call_kind::reduce_scatter && !is_message(kind); }

}  // namespace rondo_python
