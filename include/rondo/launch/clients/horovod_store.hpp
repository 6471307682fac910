// A client of Horovod's key-value server: PUT and GET of /scope/key, with one request on each connection.
#pragma once

#include <algorithm>
#include <optional>
#include <rondo/launch/clients/blocking_client.hpp>
#include <rondo/launch/exchange/by_store.hpp>
#include <string>

namespace rondo::detail {

// The answer's body, or nothing if a GET finds no such key.
[[gnu::cold]] inline std::optional<std::string> ask_http_store(const host_port& at, std::string_view verb,
                                                               std::string key, const std::string& value,
                                                               const settings& config) {
  const auto scope_end = static_cast<std::ptrdiff_t>(key.find('/'));
  std::replace(key.begin() + scope_end + 1, key.end(), '/', '.');  // the server hangs up at a second slash
  const std::string name = text("Horovod's rendezvous server at ", at.to_string());
  const os::descriptor socket = connect_with_retry(at, name, config);
  blocking_client line{socket, name, config};
  line.say(text(verb, " /", key, " HTTP/1.0\r\nContent-Length: ", value.size(), "\r\n\r\n", value));
  const std::string status = line.hear_line();
  if (verb == "GET" && status.find(" 404") != std::string::npos) return std::nullopt;
  if (!status.starts_with("HTTP/") || status.find(" 200") == std::string::npos) line.nonsense(status);
  while (!trimmed(line.hear_line()).empty()) {
  }
  return line.hear_to_the_end();
}

[[gnu::cold]] inline peer_info_exchange by_http_store(const host_port& at, int rank, int size) {
  return [=](const settings& config, const std::string& card) {
    const auto set = [&](const std::string& key, const std::string& value) {
      ask_http_store(at, "PUT", key, value, config);
    };
    const auto get = [&](const std::string& key) { return ask_http_store(at, "GET", key, "", config); };
    return by_store{rank, size, set, get}(config, card);
  };
}

}  // namespace rondo::detail
