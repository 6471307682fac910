// Running a job that newcomers join.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "support/ranks.hpp"
#include "support/scratch_directory.hpp"

namespace test {

// The members start a job, and keep its ticket in a file. Each newcomer starts once there is one. `body` gets the job
// to join, the options to join it with, and a number: the members come first.
inline std::vector<ending> run_growing(as kind, int members, int newcomers, rondo::options options,
                                       const std::function<void(const rondo::job&, const rondo::options&, int)>& body) {
  const scratch_directory folder;
  const std::string path = folder.path + "/ticket";
  options.ticket_file = path;
  const std::string id = rondo::job::make_id({.interface = "lo"});
  if (!options.interface) options.interface = "lo";
  return run_job(kind, members + newcomers, [&](const rondo::job& local) {
    const int number = local.rank();
    if (number < members) return body(rondo::job::from_id(id, number, members), options, number);
    wait_until([&] { return std::filesystem::exists(path); });
    body(rondo::job::into(path), options, number);
  });
}

template <class Communicator>
void grow_to(Communicator& world, int size) {
  wait_until([&] {
    if (world.size() >= size) return true;
    if (Communicator larger = world.grow()) world = std::move(larger);
    return world.size() >= size;
  });
}

}  // namespace test
