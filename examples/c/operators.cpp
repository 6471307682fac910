#include "operators.hpp"

#include <limits>
#include <mutex>
#include <unordered_map>

namespace {

// A number is not given out again until all others have been, so a call with a destroyed operator is refused.
struct operator_table {
  std::mutex lock;
  std::unordered_map<rondo_op, rondo::dynamic::user_op> by_number;
  rondo_op next = rondo_c::first_user_op;
};

// It is never destroyed, because a program may destroy its operators in an exit handler.
operator_table& operators() {
  static auto* const one = new operator_table;
  return *one;
}

}  // namespace

std::optional<rondo::dynamic::user_op> rondo_c::find_user_op(rondo_op op) {
  operator_table& table = operators();
  const std::scoped_lock guard{table.lock};
  const auto found = table.by_number.find(op);
  return found != table.by_number.end() ? std::optional{found->second} : std::nullopt;
}

rondo_status rondo_op_create(void (*combine)(void*, const void*, void*, uint64_t), void* context, uint64_t element_size,
                             rondo_op* op) {
  return rondo_c::guarded([&] {
    *rondo_c::required(op, "the place for the result") = -1;
    if (element_size == 0) rondo_c::refuse("an operator's elements cannot have 0 bytes");
    const rondo::dynamic::user_op made{rondo_c::required(combine, "the function"), context, element_size};
    operator_table& table = operators();
    const std::scoped_lock guard{table.lock};
    do {
      *op = table.next;
      table.next = *op == std::numeric_limits<rondo_op>::max() ? rondo_c::first_user_op : *op + 1;
    } while (!table.by_number.try_emplace(*op, made).second);
  });
}

void rondo_op_destroy(rondo_op op) {
  operator_table& table = operators();
  const std::scoped_lock guard{table.lock};
  table.by_number.erase(op);
}
