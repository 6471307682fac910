// The collectives that reduce. MPI requires the same datatype and operator on all ranks, so all ranks agree on whether
// a call can run on rondo.
#include <algorithm>
#include <bit>
#include <initializer_list>
#include <numeric>

#include "collectives.hpp"

namespace rondo_mpi {
namespace {

struct reduction {
  rondo_type type;
  rondo_op op;
};

std::optional<rondo_op> op_of(MPI_Op op) {
  if (op == MPI_SUM) return RONDO_SUM;
  if (op == MPI_PROD) return RONDO_PROD;
  if (op == MPI_MIN) return RONDO_MIN;
  if (op == MPI_MAX) return RONDO_MAX;
  if (op == MPI_BAND) return RONDO_BIT_AND;
  if (op == MPI_BOR) return RONDO_BIT_OR;
  if (op == MPI_BXOR) return RONDO_BIT_XOR;
  return std::nullopt;
}

// Accepts only the pairs of type and operator that MPI defines. It asks MPI for a type's size, since the sizes of
// Fortran's types depend on how MPI was built.
std::optional<reduction> reduction_of(MPI_Datatype type, MPI_Op given) {
  const std::optional<rondo_op> op = op_of(given);
  if (!op || type == MPI_DATATYPE_NULL) return std::nullopt;  // as Fortran's types are in an MPI without Fortran
  const bool bitwise = *op >= RONDO_BIT_AND;
  const auto among = [&](std::initializer_list<MPI_Datatype> all) { return std::ranges::find(all, type) != all.end(); };
  const auto by_size = [&](rondo_type narrowest, rondo_type widest, unsigned bytes) -> std::optional<reduction> {
    const rondo_type found = narrowest + std::countr_zero(typed_buffer{nullptr, 1, type}.bytes() / bytes);
    return found <= widest ? std::optional{reduction{found, *op}} : std::nullopt;
  };
  if (!bitwise && among({MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION, MPI_REAL4, MPI_REAL8}))
    return by_size(RONDO_FLOAT32, RONDO_FLOAT64, 4);
  if (among({MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_SHORT, MPI_SIGNED_CHAR, MPI_INT8_T, MPI_INT16_T, MPI_INT32_T,
             MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER, MPI_INTEGER4, MPI_INTEGER8}))
    return by_size(RONDO_INT8, RONDO_INT64, 1);
  if ((bitwise && type == MPI_BYTE) ||
      among({MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UNSIGNED_SHORT, MPI_UNSIGNED_CHAR,
             MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T}))
    return by_size(RONDO_UINT8, RONDO_UINT64, 1);
  if (*op <= RONDO_PROD && among({MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
                                  MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX}))
    return by_size(RONDO_COMPLEX64, RONDO_COMPLEX128, 8);
  return std::nullopt;
}

// In place, MPI changes only the front of the buffer. rondo reduces in place only into the rank's own share, so
// where that lies further in, the result goes through a copy.
void run_reduce_scatter(const attached_comm& comm, const void* in, const typed_buffer& out, MPI_Count before,
                        MPI_Count total, auto call) {
  const bool in_place = in == MPI_IN_PLACE;
  const typed_buffer sent{in_place ? out.first : in, total, out.type};
  const packed_buffer all{comm, sent};
  const packed_buffer mine{comm, out, in_place && before != 0 ? copying::always : copying::if_needed};
  check_rondo(call(all.load(), mine.data()));
  mine.store();
}

}  // namespace

bool reduce(attached_comm& comm, reduction_kind kind, const void* in, const typed_buffer& out, MPI_Op op, int root) {
  const bool in_place = in == MPI_IN_PLACE;
  const bool receives =
      kind == reduction_kind::reduce ? comm.rank == root : kind != reduction_kind::exscan || comm.rank != 0;
  const typed_buffer sent{in_place ? out.first : in, out.count, out.type};
  if (!sent.valid() || (receives && !out.valid()) || !comm.has(root) ||
      (in_place && !receives && kind == reduction_kind::reduce))
    return false;
  const std::optional<reduction> how = reduction_of(out.type, op);
  if (!how || !comm.join()) return false;

  const typed_buffer received = receives && !in_place ? out : typed_buffer{};
  const packed_buffer input{comm, sent};
  const packed_buffer output{comm, received};
  const std::byte* const from = input.load();
  const packed_buffer& result =
      receives && !in_place ? output : input;  // rondo leaves it alone on a rank that gets nothing
  const auto count = static_cast<std::uint64_t>(out.count);
  const auto whole = kind == reduction_kind::allreduce ? rondo_allreduce
                     : kind == reduction_kind::scan    ? rondo_scan
                                                       : rondo_exscan;
  check_rondo(kind == reduction_kind::reduce
                  ? rondo_reduce(comm.handle(), from, result.data(), count, how->type, root, how->op, nullptr)
                  : whole(comm.handle(), from, result.data(), count, how->type, how->op, nullptr));
  if (receives) result.store();
  return true;
}

bool reduce_scatter(attached_comm& comm, const void* in, const typed_buffer& out, MPI_Op op) {
  const std::optional<reduction> how = out.valid() ? reduction_of(out.type, op) : std::nullopt;
  if (!how || !comm.join()) return false;
  run_reduce_scatter(comm, in, out, out.count * comm.rank, out.count * comm.size, [&](const void* from, void* to) {
    return rondo_reduce_scatter(comm.handle(), from, to, static_cast<std::uint64_t>(out.count), how->type, how->op,
                                nullptr);
  });
  return true;
}

bool reduce_scatterv(attached_comm& comm, const void* in, const shares& out, MPI_Op op) {
  const std::optional<reduction> how = out.empty() ? std::nullopt : reduction_of(out[0].type, op);
  if (!how || !comm.join()) return false;
  std::vector<std::uint64_t> counts;
  counts.reserve(out.size());
  for (const typed_buffer& each : out) counts.push_back(static_cast<std::uint64_t>(each.count));
  const auto sum = [&](int ranks) {
    return static_cast<MPI_Count>(std::reduce(counts.begin(), counts.begin() + ranks));
  };
  run_reduce_scatter(comm, in, out[static_cast<std::size_t>(comm.rank)], sum(comm.rank), sum(comm.size),
                     [&](const void* from, void* to) {
                       return rondo_reduce_scatterv(comm.handle(), from, to, counts.data(), how->type, how->op,
                                                    nullptr);
                     });
  return true;
}

}  // namespace rondo_mpi
