// The system's OpenSSL 3, loaded when a job first needs it. Its headers are not needed to build rondo, so the few
// functions and constants that rondo uses are declared here. They belong to the ABI of libssl.so.3.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <rondo/os/exit.hpp>
#include <rondo/os/shared_library.hpp>
#include <rondo/os/thread.hpp>
#include <string_view>
#include <type_traits>

// Declares a member that points to OpenSSL's function `name`. All of OpenSSL's objects are opaque pointers.
#define RONDO_OPENSSL(name, ...) std::add_pointer_t<__VA_ARGS__> const name = file_.find<__VA_ARGS__>(#name)

namespace rondo::detail::wire {

inline constexpr std::string_view openssl_advice =
    "Install OpenSSL 3 (Debian: libssl3) on every host. Or, on a network that you trust, give all ranks "
    "RONDO_SECURITY=authenticated and a RONDO_SECRET.";

class openssl {
 public:
  // Null if the library is missing. The object is never destroyed.
  static const openssl* find() {
    static const openssl* const loaded = os::library{file_name} ? new openssl : nullptr;
    return loaded;
  }

  static const openssl& get() {
    const openssl* const loaded = find();
    if (loaded == nullptr)
      fail(errc::bootstrap, "a job on several hosts needs ", file_name, ", which cannot be loaded\n", openssl_advice);
    return *loaded;
  }

  // Keeps OpenSSL from being shut down while it lives. If it is false, that has happened, and no call may be made.
  class use {
   public:
    use() { ++users_; }
    use(const use&) = delete;
    use& operator=(const use&) = delete;
    ~use() { --users_; }
    explicit operator bool() const { return !shut_down_; }
  };

  static constexpr int bio_source_sink = 0x400, bio_flush = 11, bio_retry_read = 0x01 | 0x08;
  static constexpr int set_min_protocol = 123, set_max_protocol = 124, set_groups_list = 92, tls_1_3 = 0x0304,
                       verify_peer = 1;
  static constexpr int set_read_ahead = 41, set_session_cache_mode = 44, x25519 = 1034;

  using client_key_callback = unsigned(void* ssl, const char* hint, char* identity, unsigned max_identity,
                                       unsigned char* key, unsigned max_key);
  using server_key_callback = unsigned(void* ssl, const char* identity, unsigned char* key, unsigned max_key);

 private:
  static constexpr const char* file_name = "libssl.so.3";

  os::library file_{file_name};

 public:
  RONDO_OPENSSL(OPENSSL_init_ssl, int(std::uint64_t, const void*));
  RONDO_OPENSSL(OPENSSL_atexit, int(void (*)()));
  RONDO_OPENSSL(ERR_clear_error, void());

  RONDO_OPENSSL(BIO_meth_new, void*(int, const char*));
  RONDO_OPENSSL(BIO_meth_set_write, int(void*, int (*)(void*, const char*, int)));
  RONDO_OPENSSL(BIO_meth_set_read, int(void*, int (*)(void*, char*, int)));
  RONDO_OPENSSL(BIO_meth_set_ctrl, int(void*, long (*)(void*, int, long, void*)));
  RONDO_OPENSSL(BIO_new, void*(const void*));
  RONDO_OPENSSL(BIO_set_data, void(void*, void*));
  RONDO_OPENSSL(BIO_get_data, void*(void*));
  RONDO_OPENSSL(BIO_set_init, void(void*, int));
  RONDO_OPENSSL(BIO_set_flags, void(void*, int));

  RONDO_OPENSSL(TLS_method, const void*());
  RONDO_OPENSSL(SSL_CTX_new, void*(const void*));
  RONDO_OPENSSL(SSL_CTX_ctrl, long(void*, int, long, const void*));
  RONDO_OPENSSL(SSL_CTX_set_ciphersuites, int(void*, const char*));
  RONDO_OPENSSL(SSL_CTX_set_num_tickets, int(void*, std::size_t));
  RONDO_OPENSSL(SSL_CTX_set_default_read_buffer_len, void(void*, std::size_t));
  RONDO_OPENSSL(SSL_CTX_set_psk_client_callback, void(void*, client_key_callback*));
  RONDO_OPENSSL(SSL_CTX_set_psk_server_callback, void(void*, server_key_callback*));

  RONDO_OPENSSL(SSL_new, void*(void*));
  RONDO_OPENSSL(SSL_free, void(void*));
  RONDO_OPENSSL(SSL_set_bio, void(void*, void*, void*));
  RONDO_OPENSSL(SSL_get_rbio, void*(const void*));
  RONDO_OPENSSL(SSL_set_verify, void(void*, int, void*));
  RONDO_OPENSSL(SSL_connect, int(void*));
  RONDO_OPENSSL(SSL_accept, int(void*));
  RONDO_OPENSSL(SSL_session_reused, int(const void*));
  RONDO_OPENSSL(SSL_key_update, int(void*, int));
  RONDO_OPENSSL(SSL_read_ex, int(void*, void*, std::size_t, std::size_t*));
  RONDO_OPENSSL(SSL_write_ex, int(void*, const void*, std::size_t, std::size_t*));

  RONDO_OPENSSL(EVP_PKEY_new_raw_private_key, void*(int, void*, const char*, std::size_t));
  RONDO_OPENSSL(EVP_PKEY_new_raw_public_key, void*(int, void*, const char*, std::size_t));
  RONDO_OPENSSL(EVP_PKEY_get_raw_public_key, int(const void*, char*, std::size_t*));
  RONDO_OPENSSL(EVP_PKEY_free, void(void*));
  RONDO_OPENSSL(EVP_PKEY_CTX_new, void*(void*, void*));
  RONDO_OPENSSL(EVP_PKEY_CTX_free, void(void*));
  RONDO_OPENSSL(EVP_PKEY_derive_init, int(void*));
  RONDO_OPENSSL(EVP_PKEY_derive_set_peer, int(void*, void*));
  RONDO_OPENSSL(EVP_PKEY_derive, int(void*, char*, std::size_t*));

 private:
  // Ranks leave their jobs after all other exit handlers have run, so OpenSSL is asked to register none. That has no
  // effect if the program has used it first. The jobs are then left just before OpenSSL frees its state.
  openssl() {
    constexpr std::uint64_t no_exit_handler = 0x80000;
    if (OPENSSL_init_ssl(no_exit_handler, nullptr) != 1 || OPENSSL_atexit(before_shutdown) != 1)
      fail(errc::bootstrap, "OpenSSL cannot start; check its configuration (OPENSSL_CONF)");
  }

  static void before_shutdown() {
    os::exit_actions::get().run_listeners();
    shut_down_ = true;
    // The wait is bounded, since a forked child inherits the count but not the threads.
    for (int round = 0; users_ != 0 && round < 100; ++round) os::sleep_for(1ms);
  }

  static inline std::atomic<bool> shut_down_ = false;
  static inline std::atomic<int> users_ = 0;
};

}  // namespace rondo::detail::wire

#undef RONDO_OPENSSL
