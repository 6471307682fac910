#include "machine.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <fstream>
#include <rondo/core/version.hpp>
#include <string_view>

namespace bench {
namespace {

std::string processor_name() {
  std::ifstream facts{"/proc/cpuinfo"};
  for (std::string line; std::getline(facts, line);)
    if (line.starts_with("model name") && line.find(": ") != std::string::npos) return line.substr(line.find(": ") + 2);
  return "unknown";
}

std::string present_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", ::gmtime_r(&now, &parts));
  return text.data();
}

}  // namespace

std::map<std::string, std::string> describe_machine() {
  utsname system{};
  ::uname(&system);
  return {{"host", system.nodename},
          {"architecture", system.machine},
          {"kernel", system.release},
          {"processor", processor_name()},
          {"cores", std::to_string(::sysconf(_SC_NPROCESSORS_ONLN))},
          {"compiler", __VERSION__},
          {"rondo", std::string{rondo::version}},
          {"time", present_time()}};
}

std::map<std::string, std::string> variables_in_effect() {
  std::map<std::string, std::string> found;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    const std::string name{line.substr(0, line.find('='))};
    const bool is_setting = name.starts_with("RONDO_") || name.starts_with("UCX_") || name.starts_with("FI_");
    if (is_setting && name.size() < line.size() && name != "RONDO_SECRET" && name != "RONDO_RENDEZVOUS" &&
        name.find("KEY") == std::string::npos)
      found[name] = line.substr(name.size() + 1);
  }
  return found;
}

}  // namespace bench
