// SHA-256 (FIPS 180-4) and HMAC (RFC 2104), for handshakes. Bulk data never passes through them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace rondo::detail::wire {

// The standard's constants: the first 32 bits of the fractions of the first primes' square or cube roots.
template <std::size_t Count>
consteval std::array<std::uint32_t, Count> roots_of_primes(int degree) {
  __extension__ using wide = unsigned __int128;
  std::array<std::uint32_t, Count> fractions{};
  std::size_t found = 0;
  for (std::uint32_t n = 2; found < Count; ++n) {
    std::uint32_t factor = 2;
    while (n % factor != 0) ++factor;
    if (factor != n) continue;
    wide root = 0;
    for (int bit = 36; bit >= 0; --bit) {
      const wide guess = root | (wide{1} << bit);
      if (guess * guess * (degree == 3 ? guess : 1) <= wide{n} << (32 * degree)) root = guess;
    }
    fractions[found] = static_cast<std::uint32_t>(root);
    ++found;
  }
  return fractions;
}

[[gnu::cold]] inline void sha256_block(std::array<std::uint32_t, 8>& state, std::string_view block) {
  static constexpr auto constants = roots_of_primes<64>(3);
  using std::rotr;
  std::array<std::uint32_t, 64> w{};
  for (std::size_t i = 0; i < 64; ++i) w[i / 4] = (w[i / 4] << 8) | static_cast<std::uint8_t>(block[i]);
  for (std::size_t i = 16; i < 64; ++i)
    w[i] = w[i - 16] + (rotr(w[i - 15], 7) ^ rotr(w[i - 15], 18) ^ (w[i - 15] >> 3)) + w[i - 7] +
           (rotr(w[i - 2], 17) ^ rotr(w[i - 2], 19) ^ (w[i - 2] >> 10));
  std::array<std::uint32_t, 8> v = state;
  for (std::size_t i = 0; i < 64; ++i) {
    const auto [a, b, c, d, e, f, g, h] = v;
    const std::uint32_t first =
        h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + constants[i] + w[i];
    const std::uint32_t second = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    v = {first + second, a, b, c, d + first, e, f, g};
  }
  for (std::size_t i = 0; i < 8; ++i) state[i] += v[i];
}

[[gnu::cold]] inline std::string sha256(std::string_view message) {
  constexpr auto initial = roots_of_primes<8>(2);
  std::string padded{message};
  padded += '\x80';
  padded.append((120 - (padded.size() % 64)) % 64, '\0');
  for (int shift = 56; shift >= 0; shift -= 8)
    padded += static_cast<char>((std::uint64_t{message.size()} * 8) >> shift);
  std::array<std::uint32_t, 8> state = initial;
  for (std::size_t at = 0; at < padded.size(); at += 64) sha256_block(state, std::string_view{padded}.substr(at, 64));
  std::string digest;
  for (const std::uint32_t word : state)
    for (int shift = 24; shift >= 0; shift -= 8) digest += static_cast<char>(word >> shift);
  return digest;
}

inline std::string hmac(std::string_view key, std::string_view message) {
  const auto hash = [&](char pad, std::string_view rest) {
    std::string block = key.size() > 64 ? sha256(key) : std::string{key};
    block.resize(64);
    for (char& c : block) c = static_cast<char>(c ^ pad);
    return sha256(block.append(rest));
  };
  return hash(0x5c, hash(0x36, message));
}

// Compares in constant time, so that timing does not reveal where the first difference is.
inline bool same_mac(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  volatile int difference = 0;
  for (std::size_t i = 0; i < a.size(); ++i) difference = difference | (a[i] ^ b[i]);
  return difference == 0;
}

}  // namespace rondo::detail::wire
