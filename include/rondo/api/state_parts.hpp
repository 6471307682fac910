// How the parts of a `rondo::state` are copied to one string of bytes and back.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <rondo/core/buffer.hpp>
#include <rondo/core/call_header.hpp>
#include <rondo/core/error.hpp>
#include <rondo/core/misuse.hpp>
#include <span>
#include <type_traits>
#include <vector>

namespace rondo::detail {

template <class Part>
concept saves_itself = requires(Part& part, std::span<const std::byte> bytes) {
  { part.save() } -> buffer;
  part.load(bytes);
};

// Appends the part's length and then its bytes.
template <class Part>
void save_part(Part& part, std::vector<std::byte>& out) {
  const auto append = [&](std::span<const std::byte> bytes) {
    const std::uint64_t length = bytes.size();
    for (const std::span<const std::byte> piece : {std::as_bytes(std::span<const std::uint64_t>{&length, 1}), bytes})
      out.insert(out.end(), piece.begin(), piece.end());
  };
  if constexpr (saves_itself<Part>) {
    const auto& saved = part.save();
    append(std::as_bytes(std::span{saved}));
  } else if constexpr (buffer<Part>) {
    require_output<Part&>();
    append(std::as_bytes(std::span{part}));
  } else {
    static_assert(std::is_trivially_copyable_v<Part> && !std::is_pointer_v<Part> && !std::is_const_v<Part>,
                  "rondo: a part of a state must be a buffer or a plain value, or have save() and load(bytes)");
    append(std::as_bytes(std::span{&part, 1}));
  }
}

// Takes the part from the front of `in`. A buffer that can be resized gets the saved length.
template <class Part>
void load_part(Part& part, std::span<const std::byte>& in) {
  std::uint64_t length = 0;
  if (in.size() >= sizeof length) std::memcpy(&length, in.data(), sizeof length);
  if (in.size() < sizeof length + length) fail(errc::mismatch, "this rank's state has more parts than the job's");
  const std::span<const std::byte> bytes = in.subspan(sizeof length, length);
  in = in.subspan(sizeof length + length);
  const auto copy_to = [&](std::span<std::byte> target) {
    if (target.size() != length)
      fail(errc::mismatch, "a part of the state has ", target.size(), " bytes on this rank, and ", length,
           " in the job");
    if (length != 0) std::memcpy(target.data(), bytes.data(), length);
  };
  if constexpr (saves_itself<Part>) {
    part.load(bytes);
  } else if constexpr (buffer<Part>) {
    if constexpr (requires { part.resize(0); }) part.resize(length / sizeof(std::ranges::range_value_t<Part>));
    copy_to(std::as_writable_bytes(std::span{part}));
  } else {
    copy_to(std::as_writable_bytes(std::span{&part, 1}));
  }
}

// It finds accidents, and is not cryptographic. Four independent lanes keep the multiplier busy.
inline std::uint64_t hash_of(std::span<const std::byte> bytes) {
  std::array<std::uint64_t, 4> lanes{};
  std::uint64_t result = bytes.size();
  const auto add_block = [&](std::size_t length) {
    std::array<std::uint64_t, 4> words{};
    std::memcpy(words.data(), bytes.data(), length);
    for (std::size_t i = 0; i < lanes.size(); ++i) lanes[i] = hash_combine(lanes[i], words[i]);
    bytes = bytes.subspan(length);
  };
  while (bytes.size() >= sizeof lanes) add_block(sizeof lanes);
  if (!bytes.empty()) add_block(bytes.size());
  for (const std::uint64_t lane : lanes) result = hash_combine(result, lane);
  return result;
}

}  // namespace rondo::detail
