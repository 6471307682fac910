// One TLS 1.3 connection, with a pre-shared key and an ephemeral key exchange (psk_dhe_ke) and no certificates.
//
// OpenSSL reads from the socket through a callback here. What it writes collects in `output`, for the owner to send. So
// a write never has to be repeated, several records go in one system call, and a closed socket raises no SIGPIPE.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <rondo/os/socket.hpp>
#include <rondo/wire/security/openssl.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace rondo::detail::wire {

class tls_session {
 public:
  static constexpr std::size_t record_bytes = 16 << 10;

  // The first byte that a TLS client sends, and the first of a server's answer.
  static constexpr char handshake_record = 0x16;

  // For a server: returns the key for a client's identity, or an empty string to refuse it. It must not throw.
  using key_finder = std::function<std::string(std::string_view identity)>;

  // A client. The socket must outlive the session. The identity is sent in the clear, and has at most 120 bytes.
  tls_session(int socket, std::string_view identity, std::string key) : tls_session{socket} {
    identity_ = hex(identity);
    key_ = std::move(key);
    // With nothing trusted, this rejects any server that presents a certificate instead of knowing the key.
    library_.SSL_set_verify(ssl_, openssl::verify_peer, nullptr);
  }

  // A server.
  explicit tls_session(int socket) : socket_{socket} {
    const openssl::use allowed;
    static const shared_setup setup{library_};
    ssl_ = allowed ? library_.SSL_new(setup.context) : nullptr;
    void* const bio = ssl_ != nullptr ? library_.BIO_new(setup.bio_method) : nullptr;
    if (bio == nullptr) fail(errc::transport, "OpenSSL cannot make a connection");
    library_.BIO_set_data(bio, this);
    library_.BIO_set_init(bio, 1);
    library_.SSL_set_bio(ssl_, bio, bio);
  }

  tls_session(const tls_session&) = delete;
  tls_session& operator=(const tls_session&) = delete;
  ~tls_session() {
    if (const openssl::use allowed; allowed) library_.SSL_free(ssl_);
  }

  // Each continues its side's handshake. The result is 1 once the peer has proved that it has the key, and 0 before.
  os::io_result connect() {
    return run([&] { return library_.SSL_connect(ssl_) == 1 && library_.SSL_session_reused(ssl_) == 1; }, 1);
  }

  os::io_result accept(const key_finder& find_key) {
    find_key_ = &find_key;
    const os::io_result done =
        run([&] { return library_.SSL_accept(ssl_) == 1 && library_.SSL_session_reused(ssl_) == 1; }, 1);
    find_key_ = nullptr;
    return done;
  }

  // Gives at most one record. It fails with EBADMSG if the bytes on the wire are not the ones that the peer sent.
  os::io_result decrypt(void* data, std::size_t bytes) {
    std::size_t got = 0;
    return run([&] { return library_.SSL_read_ex(ssl_, data, bytes, &got) == 1; }, got);
  }

  // Appends records to `output`. Returns false, with errno set, if the session has failed.
  bool encrypt(const void* data, std::size_t bytes) {
    std::size_t taken = 0;
    records_ += 1 + (bytes / record_bytes);
    const auto write = [&] {
      if (records_ >= records_for_each_key) {
        records_ = 0;
        if (library_.SSL_key_update(ssl_, 0) != 1) return false;
      }
      return library_.SSL_write_ex(ssl_, data, bytes, &taken) == 1;
    };
    return run(write, taken).has_value();
  }

  std::string output;

  // RFC 8446 allows AES-GCM 2^24.5 records under one key, and OpenSSL does not change keys by itself.
  std::uint64_t records_for_each_key = 1 << 23;

 private:
  struct shared_setup {
    explicit shared_setup(const openssl& library)
        : context{library.SSL_CTX_new(library.TLS_method())},
          bio_method{library.BIO_meth_new(openssl::bio_source_sink, "rondo")} {
      if (context == nullptr || bio_method == nullptr ||
          library.SSL_CTX_ctrl(context, openssl::set_min_protocol, openssl::tls_1_3, nullptr) != 1 ||
          library.SSL_CTX_ctrl(context, openssl::set_max_protocol, openssl::tls_1_3, nullptr) != 1 ||
          library.SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1)
        fail(errc::bootstrap, "OpenSSL does not offer TLS 1.3 with AES-128-GCM; check its configuration");
      // One small key share keeps a client's hello in one packet. In FIPS mode this fails, and the default stays.
      if (library.SSL_CTX_ctrl(context, openssl::set_groups_list, 0, "X25519:P-256") != 1) library.ERR_clear_error();
      library.SSL_CTX_ctrl(context, openssl::set_session_cache_mode, 0, nullptr);
      library.SSL_CTX_set_num_tickets(context, 0);
      library.SSL_CTX_ctrl(context, openssl::set_read_ahead, 1, nullptr);
      library.SSL_CTX_set_default_read_buffer_len(context, 8 * record_bytes);
      library.SSL_CTX_set_psk_client_callback(context, give_client_key);
      library.SSL_CTX_set_psk_server_callback(context, give_server_key);
      library.BIO_meth_set_write(bio_method, write_output);
      library.BIO_meth_set_read(bio_method, read_socket);
      library.BIO_meth_set_ctrl(bio_method, [](void* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
        return command == openssl::bio_flush ? 1L : 0L;
      });
    }

    void *context, *bio_method;
  };

  // Makes a call of OpenSSL's, and returns `result` if that succeeds. The read callback shows why one does not, so the
  // thread's queue of errors, which is the program's too, need not be consulted.
  os::io_result run(auto call, const std::size_t& result) {
    const openssl::use allowed;
    read_problem_ = EBADMSG;
    if (allowed && call()) return result;
    if (read_problem_ == EAGAIN) return 0;
    if (allowed) library_.ERR_clear_error();
    errno = read_problem_;
    return std::nullopt;
  }

  static tls_session& of_bio(void* bio) { return *static_cast<tls_session*>(openssl::get().BIO_get_data(bio)); }
  static tls_session& of_ssl(void* ssl) { return of_bio(openssl::get().SSL_get_rbio(ssl)); }

  static int write_output(void* bio, const char* data, int bytes) noexcept try {
    of_bio(bio).output.append(data, static_cast<std::size_t>(bytes));
    return bytes;
  } catch (const std::bad_alloc&) {
    return -1;
  }

  static int read_socket(void* bio, char* data, int bytes) noexcept {
    tls_session& self = of_bio(bio);
    const os::io_result got = os::to_io_result(::recv(self.socket_, data, static_cast<std::size_t>(bytes), 0));
    if (got.value_or(0) != 0) return static_cast<int>(*got);
    self.read_problem_ = got ? EAGAIN : errno;
    if (got) self.library_.BIO_set_flags(bio, openssl::bio_retry_read);
    return -1;
  }

  static unsigned copy_key(std::string_view from, unsigned char* to, unsigned most) {
    return from.size() > most ? 0 : static_cast<unsigned>(from.copy(reinterpret_cast<char*>(to), most));
  }

  static unsigned give_client_key(void* ssl, const char* /*hint*/, char* identity, unsigned max_identity,
                                  unsigned char* key, unsigned max_key) noexcept {
    const tls_session& self = of_ssl(ssl);
    if (self.identity_.size() >= max_identity) return 0;
    std::memcpy(identity, self.identity_.c_str(), self.identity_.size() + 1);
    return copy_key(self.key_, key, max_key);
  }

  static unsigned give_server_key(void* ssl, const char* identity, unsigned char* key, unsigned max_key) noexcept try {
    const key_finder* const find_key = of_ssl(ssl).find_key_;
    return find_key == nullptr ? 0 : copy_key((*find_key)(from_hex(identity)), key, max_key);
  } catch (const std::exception&) {
    return 0;
  }

  const openssl& library_ = openssl::get();
  int socket_;
  void* ssl_ = nullptr;
  std::string identity_, key_;
  const key_finder* find_key_ = nullptr;
  int read_problem_ = 0;
  std::uint64_t records_ = 0;  // under the present key
};

}  // namespace rondo::detail::wire
