// The collectives that reduce. MPI requires the same datatype and operator on all ranks, so all ranks agree on whether
// a call can run on rondo. Where rondo has no kernel of its own, it has MPI_Reduce_local apply the operator.
#include <algorithm>
#include <initializer_list>
#include <numeric>

#include "collectives.hpp"

namespace rondo_mpi {
namespace {

namespace dynamic = rondo::dynamic;

bool is_among(auto value, std::initializer_list<decltype(value)> all) {
  return std::ranges::find(all, value) != all.end();
}

std::optional<dynamic::op> native_form_of(MPI_Op op) {
  if (op == MPI_SUM) return dynamic::op::sum;
  if (op == MPI_MAX) return dynamic::op::max;
  if (op == MPI_MIN) return dynamic::op::min;
  if (op == MPI_PROD) return dynamic::op::prod;
  if (op == MPI_BAND) return dynamic::op::bit_and;
  if (op == MPI_BOR) return dynamic::op::bit_or;
  if (op == MPI_BXOR) return dynamic::op::bit_xor;
  return std::nullopt;
}

// Only the pairs of type and operator that MPI defines.
bool is_defined(dynamic::op op, type_group group) {
  if (group == type_group::c_integer || group == type_group::other_integer) return true;
  if (op >= dynamic::op::bit_and) return group == type_group::byte;
  return group == type_group::real || (group == type_group::complex && op <= dynamic::op::prod);
}

}  // namespace

class reduction {
 public:
  // `op` and `type` are never MPI's null handles.
  reduction(MPI_Datatype type, MPI_Op op)
      : type_{type}, op_{op}, info_{info_of(type)}, native_op_{native_form_of(op)} {}

  // A derived datatype must have no gaps, which may hold the program's other data.
  [[nodiscard]] bool can_run() const {
    if (native_op_) return is_defined(*native_op_, info_.group);
    if (is_logical()) return info_.group == type_group::c_integer || info_.group == type_group::logical;
    if (op_ == MPI_MINLOC || op_ == MPI_MAXLOC) return info_.group == type_group::pair;
    return op_ != MPI_REPLACE && op_ != MPI_NO_OP && (info_.group == type_group::pair || is_dense(type_));
  }

  [[nodiscard]] call_traits traits(MPI_Count count) const {
    const bool on_integers =
        is_among(info_.group, {type_group::c_integer, type_group::other_integer, type_group::byte});
    return {static_cast<std::uint64_t>(count * info_.extent), is_logical() || (native_op_ && on_integers),
            !is_native()};
  }

  [[nodiscard]] typed_buffer bytes_at(const void* first, MPI_Count count) const {
    typed_buffer bytes{first, count * info_.extent, MPI_BYTE};
    if (has_padding()) bytes.padded_pairs = &info_;
    return bytes;
  }

  // Then the result must go through a copy.
  [[nodiscard]] bool has_padding() const { return info_.size != info_.extent; }

  // Calls `issue` with the buffers as elements, and with the operator.
  auto apply(dynamic::span in, dynamic::span out, auto issue) {
    const auto size = static_cast<std::size_t>(info_.extent);
    const auto elements = [&](dynamic::span bytes, auto type_or_size) {
      return dynamic::span{const_cast<void*>(bytes.data), bytes.count / size, type_or_size};
    };
    if (native_op_ && is_native()) return issue(elements(in, native_type()), elements(out, native_type()), *native_op_);
    return issue(elements(in, size), elements(out, size), dynamic::user_op{combine, this, size});
  }

 private:
  [[nodiscard]] bool is_native() const { return native_op_ && info_.native != dynamic::type::opaque; }
  [[nodiscard]] bool is_logical() const {
    return !native_op_ && (op_ == MPI_LAND || op_ == MPI_LOR || op_ == MPI_LXOR);
  }

  // Only min and max tell signed from unsigned, and MPI libraries let ranks differ in that.
  [[nodiscard]] dynamic::type native_type() const {
    using enum dynamic::type;
    const bool is_unsigned = info_.native >= uint8 && info_.native <= uint64;
    if (!is_unsigned || native_op_ == dynamic::op::min || native_op_ == dynamic::op::max) return info_.native;
    return static_cast<dynamic::type>(static_cast<int>(info_.native) - static_cast<int>(uint8) +
                                      static_cast<int>(int8));
  }

  static void combine(void* context, const void* left, void* right, std::uint64_t count) {
    const auto& self = *static_cast<const reduction*>(context);
    check_mpi(PMPI_Reduce_local(left, right, static_cast<int>(count), self.type_, self.op_));
  }

  MPI_Datatype type_;
  MPI_Op op_;
  type_info info_;
  std::optional<dynamic::op> native_op_;
};

bool reduce(call& now, const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op, int root) {
  const collective kind = now.kind;
  const bool in_place = in == MPI_IN_PLACE;
  const bool receives =
      kind == collective::reduce ? now.comm.rank == root : kind != collective::exscan || now.comm.rank != 0;
  if (count <= 0 || type == MPI_DATATYPE_NULL || op == MPI_OP_NULL || !now.comm.has(root) || in == nullptr ||
      (receives && (out == MPI_IN_PLACE || out == nullptr)) || (in_place && !receives && kind == collective::reduce))
    return false;
  reduction how{type, op};
  if (!how.can_run() || !now.takes(how.traits(count))) return false;

  // A rank that works in place, or gets nothing, passes one buffer twice. rondo leaves it alone on the latter.
  const typed_buffer sent = how.bytes_at(in_place ? out : in, count);
  const typed_buffer received = how.bytes_at(out, count);
  const bool has_input = !in_place || !receives;
  if (!now.stage({&sent, has_input ? 1U : 0U}, {&received, receives ? 1U : 0U}, receives && how.has_padding()))
    return false;
  if (!has_input) now.out().load();
  const dynamic::span from = (has_input ? now.in() : now.out()).all();
  const dynamic::span to = (receives ? now.out() : now.in()).all();
  return now.run([&](auto&& ranks) {
    return how.apply(from, to, [&](dynamic::span input, dynamic::span output, const auto& operation) {
      if (kind == collective::allreduce) return ranks.allreduce(input, output, operation, {});
      if (kind == collective::reduce) return ranks.reduce(input, output, root, operation, {});
      return kind == collective::scan ? ranks.scan(input, output, operation, {})
                                      : ranks.exscan(input, output, operation, {});
    });
  });
}

// In place, MPI changes only the front of the buffer. rondo reduces in place only into the rank's own share, so where
// that lies further in, the result goes through a copy.
bool reduce_scatter(call& now, const void* in, void* out, MPI_Count count, std::span<const MPI_Count> counts,
                    MPI_Datatype type, MPI_Op op) {
  const int rank = now.comm.rank;
  const bool is_even = counts.empty();
  const MPI_Count longest = is_even ? count : std::ranges::max(counts);
  if (longest <= 0 || (!is_even && std::ranges::min(counts) < 0) || type == MPI_DATATYPE_NULL || op == MPI_OP_NULL ||
      in == nullptr || out == MPI_IN_PLACE)
    return false;
  reduction how{type, op};
  if (!how.can_run() || !now.takes(how.traits(longest))) return false;

  const bool in_place = in == MPI_IN_PLACE;
  const auto before = [&](int end) {
    return is_even ? count * end : std::reduce(counts.begin(), counts.begin() + end);
  };
  const typed_buffer sent = how.bytes_at(in_place ? out : in, before(now.comm.size));
  const typed_buffer received = how.bytes_at(out, before(rank + 1) - before(rank));
  if (!now.stage({&sent, 1}, {&received, 1}, (in_place && before(rank) != 0) || how.has_padding())) return false;
  const dynamic::span from = now.in().all();
  const dynamic::span to = now.out().all();
  return now.run([&](auto&& ranks) {
    return how.apply(from, to, [&](dynamic::span input, dynamic::span output, const auto& operation) {
      return is_even ? ranks.reduce_scatter(input, output, operation, {})
                     : ranks.reduce_scatterv(input, output, counts, operation, {});
    });
  });
}

}  // namespace rondo_mpi
