// A rank's X25519 key pair, for a job that meets through a store. Only the public key is written there. Each pair of
// ranks derives a secret from its two keys, which someone who reads the store cannot do.
#pragma once

#include <memory>
#include <rondo/os/host.hpp>
#include <rondo/wire/security/openssl.hpp>
#include <string>
#include <string_view>

namespace rondo::detail::wire {

class key_pair {
 public:
  // Empty if OpenSSL is missing, or has no X25519.
  [[nodiscard, gnu::cold]] std::string public_key() const {
    const openssl::use allowed;
    const openssl* const library = openssl::find();
    if (library == nullptr || !allowed) return "";
    const owner own = load_private_key(*library);
    std::string bytes(key_bytes, '\0');
    std::size_t length = bytes.size();
    if (own && library->EVP_PKEY_get_raw_public_key(own.get(), bytes.data(), &length) == 1) return bytes;
    library->ERR_clear_error();
    return "";
  }

  // Throws for a public key that is not valid.
  [[nodiscard, gnu::cold]] std::string secret_with(std::string_view public_key) const {
    const openssl::use allowed;
    const openssl& library = openssl::get();
    if (!allowed) fail(errc::transport, "the process is exiting");
    const owner own = load_private_key(library);
    const owner peer{
        library.EVP_PKEY_new_raw_public_key(openssl::x25519, nullptr, public_key.data(), public_key.size()),
        library.EVP_PKEY_free};
    const owner context{own && peer ? library.EVP_PKEY_CTX_new(own.get(), nullptr) : nullptr,
                        library.EVP_PKEY_CTX_free};
    std::string secret(key_bytes, '\0');
    std::size_t length = secret.size();
    if (context && library.EVP_PKEY_derive_init(context.get()) == 1 &&
        library.EVP_PKEY_derive_set_peer(context.get(), peer.get()) == 1 &&
        library.EVP_PKEY_derive(context.get(), secret.data(), &length) == 1)
      return secret;
    library.ERR_clear_error();
    fail(errc::bootstrap, "a peer has published a key that is not valid");
  }

 private:
  using owner = std::unique_ptr<void, void (*)(void*)>;

  static constexpr std::size_t key_bytes = 32;

  [[nodiscard]] owner load_private_key(const openssl& library) const {
    return {library.EVP_PKEY_new_raw_private_key(openssl::x25519, nullptr, private_key_.data(), private_key_.size()),
            library.EVP_PKEY_free};
  }

  std::string private_key_ = os::random_bytes(key_bytes);
};

}  // namespace rondo::detail::wire
