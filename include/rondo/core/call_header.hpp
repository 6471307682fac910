// What all ranks must agree on in one collective call, and the running hash of it by which they detect a mismatch.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <rondo/core/collective.hpp>
#include <rondo/core/element.hpp>
#include <rondo/core/fingerprint.hpp>
#include <rondo/core/operators.hpp>
#include <rondo/util/text.hpp>
#include <source_location>
#include <span>
#include <string>
#include <string_view>

namespace rondo::detail {

// Bits. `uneven` is a call with counts, such as allgatherv. `on_gpu` marks a call on GPU memory among ranks that can
// also make calls on host memory: those take another path, so the two must not match. The last two are
// the codecs of a compressed call.
enum class call_variant : std::uint8_t { plain = 0, uneven = 1, fused = 2, on_gpu = 4, as_bfloat16 = 8, as_int8 = 16 };

// Five words with no padding, so that hashing and recording a call take a few instructions.
struct call_header {
  collective kind = collective::refused;
  datatype type = datatype::opaque;
  opcode op = opcode::custom;
  call_variant variant = call_variant::plain;
  std::int32_t root = 0;
  std::uint64_t element_size = 0;
  std::uint64_t count = 0;   // the elements of the vector or of one share; of all shares, if they are uneven
  std::uint64_t digest = 0;  // a hash of the counts of uneven shares or of fused calls, or the total of parts
  std::uint64_t types = 0;   // a fingerprint of the struct and operator; it may be unknown, so it is not hashed

  [[nodiscard]] constexpr bool is(call_variant bit) const {
    return (static_cast<unsigned>(variant) & static_cast<unsigned>(bit)) != 0;
  }
  constexpr void mark(call_variant bit) {
    variant = std::bit_cast<call_variant>(
        static_cast<std::uint8_t>(static_cast<unsigned>(variant) | static_cast<unsigned>(bit)));
  }

  // The first five fields as one word. They are shifted together, since loading the word just after its fields were
  // stored one by one would stall the processor.
  [[nodiscard]] constexpr std::uint64_t shape() const {
    return static_cast<std::uint64_t>(kind) | (static_cast<std::uint64_t>(type) << 8) |
           (static_cast<std::uint64_t>(op) << 16) | (static_cast<std::uint64_t>(variant) << 24) |
           (std::uint64_t{static_cast<std::uint32_t>(root)} << 32);
  }
};

// A header as whole words, the form in which it is hashed, recorded and passed to the engine.
using call_words = std::array<std::uint64_t, 5>;

[[gnu::always_inline]] constexpr call_words words_of(const call_header& header) {
  return {header.shape(), header.element_size, header.count, header.digest, header.types};
}

// A call's place in its communicator's history.
struct call_sequence {
  std::uint64_t number = 0;     // the first call is 1
  std::uint64_t signature = 0;  // a hash of this call's header and all before it
  fingerprint types{};          // this call's alone

  [[nodiscard]] constexpr bool matches(const call_sequence& other) const {
    return signature == other.signature && types.matches(other.types);
  }

  // The signature and the fingerprint in one word. Only a rank with the same signature can recover the fingerprint.
  [[nodiscard]] constexpr std::uint64_t packed() const { return signature ^ types.value; }
  [[nodiscard]] constexpr bool matches_packed(std::uint64_t other) const {
    const std::uint64_t their_types = other ^ signature;
    return their_types >> fingerprint::bits == 0 && types.matches({static_cast<std::uint32_t>(their_types)});
  }
};

// A bijection on 64 bits: histories that differ in one word never collide, however many equal calls follow.
constexpr std::uint64_t scramble(std::uint64_t x) {
  x *= 0x9e3779b97f4a7c15;
  return x ^ (x >> 32);
}

constexpr std::uint64_t hash_combine(std::uint64_t digest, std::uint64_t word) { return scramble((digest + 1) ^ word); }

[[gnu::always_inline]] constexpr call_sequence next_sequence(const call_sequence& last, const call_words& next) {
  const auto& [shape, element_size, count, digest, types] = next;
  const std::uint64_t arguments = scramble(scramble(scramble(element_size ^ digest) ^ shape) ^ count);
  return {.number = last.number + 1,
          .signature = hash_combine(last.signature, arguments),
          .types = {static_cast<std::uint32_t>(types)}};
}

// "float32" or "12-byte elements"
inline std::string to_string(datatype type, std::uint64_t element_size) {
  return type >= datatype::opaque ? text(element_size, "-byte elements")
                                  : text(datatype_names.at(static_cast<std::size_t>(type)));
}

// " at train.cpp:88", or nothing for the empty location that a language binding passes.
inline std::string to_string(std::source_location where) {
  const std::string_view file = where.file_name();
  return where.line() == 0 ? "" : text(" at ", file.substr(file.rfind('/') + 1), ":", where.line());
}

// The numbers by which messages name a communicator's ranks. If there are none, those are the ranks' own.
struct rank_labels {
  std::span<const int> numbers{};

  [[nodiscard]] int of(int rank) const {
    return rank >= 0 && rank < std::ssize(numbers) ? numbers[static_cast<std::size_t>(rank)] : rank;
  }
};

// "allreduce sum of 4096 float32 at train.cpp:88"
[[gnu::cold]] inline std::string to_string(const call_header& header, std::source_location where,
                                           rank_labels labels = {}) {
  if (header.kind == collective::sum_array)  // whose operator is prod for a dot product
    return text(header.op == opcode::prod ? "dot" : "sum", " of ", header.digest, " ",
                to_string(header.type, header.element_size), " in all", to_string(where));
  const collective_traits& traits = traits_of(header.kind);
  const bool uneven = header.is(call_variant::uneven);
  std::string out = text(traits.name, uneven ? "v" : "");
  if (traits.reduces) out += text(" ", opcode_names.at(static_cast<std::size_t>(std::min(header.op, opcode::custom))));
  if (traits.root != root_role::none)
    out += text(traits.root == root_role::from ? " from " : " to ", labels.of(header.root));
  const bool counted = header.kind != collective::allocate && !(uneven && traits.is_pairwise());
  if (header.element_size != 0)
    out += text(" of ", counted ? text(header.count, " ") : "", to_string(header.type, header.element_size),
                traits.has_shares() && !uneven ? " a rank" : "");
  if (header.is(call_variant::as_bfloat16)) out += " compressed to bfloat16";
  if (header.is(call_variant::as_int8)) out += " compressed to int8";
  if (header.is(call_variant::on_gpu)) out += " on the GPU";
  if (header.kind == collective::allreduce_parts)
    return text(out, " in ", header.digest, header.digest == 1 ? " part" : " parts", to_string(where));
  if (header.digest != 0)
    out += text(uneven ? " in shares" : " fused from buffers", " whose counts hash to ", header.digest % 100'000);
  return out + to_string(where);
}

}  // namespace rondo::detail
