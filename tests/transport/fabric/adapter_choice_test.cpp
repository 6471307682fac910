// Which RDMA adapters a rank takes, and which rank it tests them with.
#include <filesystem>
#include <fstream>
#include <rondo/transport/fabric/startup/adapter_choice.hpp>
#include <rondo/transport/fabric/startup/path_test.hpp>

#include "support/ranks.hpp"
#include "support/scratch_directory.hpp"

namespace test {
namespace {

using rondo::detail::os::rdma_adapter;
using adapter_names = std::vector<std::string>;

// Four adapters on each of two sockets, which have processors 0 to 7 and 8 to 15, and a slower one for storage.
std::vector<rdma_adapter> nine_adapters() {
  using rondo::detail::os::parse_processor_mask;
  std::vector<rdma_adapter> all{{"storage", false, "", {"eth1"}, parse_processor_mask("00000000,000000ff\n"), 200}};
  for (int i = 0; i < 8; ++i)
    all.push_back({text("a", i), false, "", {text("ib", i)}, parse_processor_mask(i < 4 ? "0ff" : "ff00"), 400});
  return all;
}

std::string mask_of_processor(std::size_t processor) {
  std::string mask((processor / 8) + 1, '\0');
  mask.back() = static_cast<char>(1U << (processor % 8));
  return mask;
}

adapter_names allowed_by(const char* rules) {
  const std::vector<rondo::detail::os::interface> addresses{
      {.name = "ib6", .ip = rondo::detail::os::address::parse("10.6.0.1").value_or(rondo::detail::os::address{})}};
  const rondo::detail::settings config{{.interface = rules}};
  adapter_names names;
  for (const rdma_adapter& each : rondo::detail::allowed_adapters(nine_adapters(), config.interface, addresses))
    names.push_back(each.name);
  return names;
}

}  // namespace

TEST_CASE("ranks divide the fast adapters of their own socket among them") {
  const auto shares = [](const std::vector<std::string>& affinities) {
    std::vector<adapter_names> all;
    all.reserve(affinities.size());
    std::vector<rondo::detail::rank_position> positions(affinities.size());
    std::ranges::transform(affinities, positions.begin(),
                           [](const std::string& each) { return rondo::detail::position_of(each, ""); });
    for (std::size_t rank = 0; rank < affinities.size(); ++rank)
      all.push_back(rondo::detail::share_of_adapters(nine_adapters(), positions, rank));
    return all;
  };
  using list = std::vector<adapter_names>;
  CHECK(shares({mask_of_processor(9)}) == list{{"a4", "a5", "a6", "a7"}});
  CHECK(shares({mask_of_processor(8), mask_of_processor(0), mask_of_processor(15)}) ==
        list{{"a4", "a5"}, {"a0", "a1", "a2", "a3"}, {"a6", "a7"}});
  CHECK(shares(std::vector(6, mask_of_processor(1))) == list{{"a0"}, {"a0"}, {"a1"}, {"a2"}, {"a2"}, {"a3"}});
  CHECK(shares({"\xff\xff", "\xff\xff"}) == list{{"a0", "a1", "a2", "a3"}, {"a4", "a5", "a6", "a7"}});
}

// GPU i and adapter i share a PCI switch, and two such switches share one above them. The ranks run on the other
// socket.
TEST_CASE("a GPU's rank takes the adapter behind its own switch, or else one on the GPU's socket") {
  const scratch_directory scratch;
  const std::filesystem::path sysfs = scratch.path;
  const auto make_device = [&](const std::string& below, const std::string& address) {
    const std::filesystem::path path = sysfs / "devices/pci0000:10" / below / address;
    std::filesystem::create_directories(path);
    std::filesystem::create_directories(sysfs / "bus/pci/devices");
    std::filesystem::create_directory_symlink(path, sysfs / "bus/pci/devices" / address);
    std::ofstream{path / "local_cpus"} << "00ff\n";
    return rondo::detail::os::pci_path(path);
  };
  std::vector<rdma_adapter> adapters = nine_adapters();
  std::vector<rondo::detail::rank_position> ranks;
  const auto add_rank = [&](const std::string& bus) {
    ranks.push_back(rondo::detail::position_of(mask_of_processor(9), bus, sysfs.string()));
  };
  for (const std::size_t i : {3U, 2U, 1U, 0U}) {
    const std::string bridges = text("0000:10:0", i / 2, ".0/0000:11:0", i % 2, ".0");
    adapters[1 + i].pci_path = make_device(bridges, text("0000:2", i, ":00.0"));
    make_device(bridges, text("0000:a", i, ":00.0"));
    add_rank(text("0000:A", i, ":00.0"));
  }
  make_device("0000:10:07.0", "0000:b0:00.0");
  add_rank("0000:B0:00.0");
  const std::vector<adapter_names> expected{{"a3"}, {"a2"}, {"a1"}, {"a0"}, {"a0", "a1", "a2", "a3"}};
  for (std::size_t rank = 0; rank < ranks.size(); ++rank)
    CHECK(rondo::detail::share_of_adapters(adapters, ranks, rank) == expected[rank]);
}

TEST_CASE("RONDO_INTERFACE selects adapters by their names, interfaces and addresses") {
  CHECK(allowed_by("ib1,a2,10.6.0.0/16") == adapter_names{"a1", "a2", "a6"});
  CHECK(allowed_by("^ib*") == adapter_names{"storage"});
  CHECK(allowed_by("ib*,^a0,^10.6.0.1") == adapter_names{"a1", "a2", "a3", "a4", "a5", "a7"});
  CHECK(allowed_by("eth0").size() == 9);  // it is meant for TCP
  CHECK(allowed_by("eth0,^eth1").size() == 8);
}

TEST_CASE("each rank's test message goes to another host, where there is one") {
  using rondo::detail::placement;
  CHECK(rondo::detail::test_partners(placement{{0, 0, 1, 1, 2}}) == std::vector{3, 2, 4, 4, 1});
  CHECK(rondo::detail::test_partners(placement{{0, 0, 0}}) == std::vector{1, 2, 0});
}

}  // namespace test
