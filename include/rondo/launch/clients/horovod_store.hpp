// A client of the HTTP key-value server of horovodrun --gloo: PUT and GET of /scope/key, one request per connection.
#pragma once

#include <algorithm>
#include <optional>
#include <rondo/launch/clients/blocking_client.hpp>
#include <rondo/launch/exchange/by_store.hpp>
#include <string>

namespace rondo::detail {

// Returns the body of the response, or nothing if a GET finds no such key.
[[gnu::cold]] inline std::optional<std::string> http_store_request(const host_port& at, std::string_view method,
                                                                   std::string key, const std::string& value,
                                                                   const settings& config) {
  const auto scope_end = static_cast<std::ptrdiff_t>(key.find('/'));
  std::replace(key.begin() + scope_end + 1, key.end(), '/', '.');  // the server rejects a second slash
  const std::string name = text("Horovod's rendezvous server at ", at.to_string());
  const os::descriptor socket = connect_with_retry(at, name, config);
  blocking_client client{socket, name, config};
  client.send(text(method, " /", key, " HTTP/1.0\r\nContent-Length: ", value.size(), "\r\n\r\n", value));
  const std::string status = client.receive_line();
  if (method == "GET" && status.find(" 404") != std::string::npos) return std::nullopt;
  if (!status.starts_with("HTTP/") || status.find(" 200") == std::string::npos) client.throw_protocol_error(status);
  // Skip the headers.
  while (!trimmed(client.receive_line()).empty()) {
  }
  return client.receive_until_close();
}

inline peer_info_exchange by_http_store(const host_port& at, int rank, int size) {
  return [=](const settings& config, const std::string& peer_info) {
    const auto request = [&](std::string_view method, const std::string& key, const std::string& value) {
      return resuming(config, [&] { return http_store_request(at, method, key, value, config); }, [] { return true; });
    };
    const auto set = [&](const std::string& key, const std::string& value) { request("PUT", key, value); };
    const auto get = [&](const std::string& key) { return request("GET", key, ""); };
    return by_store{rank, size, set, get}(config, peer_info);
  };
}

}  // namespace rondo::detail
