#include "workloads.hpp"

#include <algorithm>
#include <complex>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>

namespace bench {
namespace {

using operation = rondo::dynamic::op;

// Small whole numbers, so that no order of evaluation rounds. In a product, only three ranks have factors other than 1.
// An input is below `limit`, up to which the type holds every whole number.
std::int64_t input(operation op, int rank, std::size_t index, int seed, unsigned limit) {
  const std::uint64_t mixed = (index + 1) * (static_cast<std::uint64_t>(rank + seed) + 11) * 2654435761U >> 13;
  if (op != operation::prod) return static_cast<std::int64_t>(mixed % limit);
  return rank < 3 ? static_cast<std::int64_t>(mixed % 5) + 1 : 1;
}

std::int64_t exact_result(operation op, int first, int ranks, std::size_t index, int seed, unsigned limit) {
  std::int64_t result = input(op, first, index, seed, limit);
  for (int rank = first + 1; rank < first + ranks; ++rank) {
    const std::int64_t next = input(op, rank, index, seed, limit);
    switch (op) {
      case operation::prod: result *= next; break;
      case operation::min: result = std::min(result, next); break;
      case operation::max: result = std::max(result, next); break;
      case operation::bit_and: result &= next; break;
      case operation::bit_or: result |= next; break;
      case operation::bit_xor: result ^= next; break;
      default: result += next;
    }
  }
  return result;
}

template <class T>
concept complex = requires(T x) { x.imag(); };

template <class T, operation Op>
pattern expected(int first, int ranks, int seed) {
  using real = std::conditional_t<sizeof(T) / (complex<T> ? 2 : 1) == 8, double, float>;
  pattern bytes(period * sizeof(T));
  for (std::size_t i = 0; i < period; ++i) {
    const std::int64_t exact =
        exact_result(Op, first, ranks, i, seed, sizeof(T) == 1 && !std::is_integral_v<T> ? 7 : 61);
    T value{};
    if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(exact);
    } else {
      value = T{static_cast<real>(exact) / static_cast<real>(Op == operation::avg ? ranks : 1)};
    }
    std::memcpy(&bytes[i * sizeof(T)], &value, sizeof value);
  }
  return bytes;
}

template <class T, operation Op>
workload make(std::string_view type, std::string_view op) {
  return {type, op, sizeof(T), rondo::dynamic::type_of<T>, Op, expected<T, Op>};
}

template <class T>
void add(std::vector<workload>& all, std::string_view type) {
  all.push_back(make<T, operation::sum>(type, "sum"));
  all.push_back(make<T, operation::prod>(type, "prod"));
  if constexpr (!complex<T>) {
    all.push_back(make<T, operation::min>(type, "min"));
    all.push_back(make<T, operation::max>(type, "max"));
  }
  if constexpr (std::is_integral_v<T>) {
    all.push_back(make<T, operation::bit_and>(type, "bit_and"));
    all.push_back(make<T, operation::bit_or>(type, "bit_or"));
    all.push_back(make<T, operation::bit_xor>(type, "bit_xor"));
  } else {
    all.push_back(make<T, operation::avg>(type, "avg"));
  }
}

std::vector<workload> every_workload() {
  std::vector<workload> all;
  add<std::int8_t>(all, "int8");
  add<std::int16_t>(all, "int16");
  add<std::int32_t>(all, "int32");
  add<std::int64_t>(all, "int64");
  add<std::uint8_t>(all, "uint8");
  add<std::uint16_t>(all, "uint16");
  add<std::uint32_t>(all, "uint32");
  add<std::uint64_t>(all, "uint64");
  add<rondo::float16>(all, "half");
  add<rondo::bfloat16>(all, "bfloat16");
  add<float>(all, "float");
  add<double>(all, "double");
  add<std::complex<float>>(all, "complex64");
  add<std::complex<double>>(all, "complex128");
  add<rondo::float8_e4m3>(all, "float8_e4m3");
  add<rondo::float8_e5m2>(all, "float8_e5m2");
  return all;
}

void keep_only(std::vector<workload>& all, std::string_view workload::* field, std::string_view wanted,
               const std::string& flag) {
  if (wanted == "all") return;
  std::string known;
  for (const workload& w : all)
    if (const std::string name = " " + std::string{w.*field} + ","; known.find(name) == std::string::npos)
      known += name;
  std::erase_if(all, [&](const workload& w) { return w.*field != wanted; });
  if (all.empty())
    throw std::invalid_argument{flag + " takes" + known + " or all, not \"" + std::string{wanted} + "\""};
}

// The library's messages spell some types by their width, and nccl-tests shortens the names of those with 8 bits.
std::string_view table_name(std::string_view type) {
  if (type == "float16") return "half";
  if (type == "f8e4m3") return "float8_e4m3";
  if (type == "f8e5m2") return "float8_e5m2";
  if (type == "float32") return "float";
  return type == "float64" ? "double" : type;
}

}  // namespace

void repeat_pattern(std::span<std::byte> buffer, const pattern& unit) {
  for (std::size_t at = 0; at < buffer.size(); at += unit.size())
    std::memcpy(&buffer[at], unit.data(), std::min(unit.size(), buffer.size() - at));
}

std::vector<workload> choose_workloads(const flags& config) {
  std::vector<workload> all = every_workload();
  keep_only(all, &workload::type, table_name(config.type), "-d");
  std::vector<workload> reductions = all;
  keep_only(reductions, &workload::op, config.op, "with -d " + config.type + ", -o");
  if (config.collective->reduces) return reductions;
  keep_only(all, &workload::op, "sum", "-o");
  return all;
}

}  // namespace bench
