// A launcher that embeds rondo through its own store, which here is a directory with a file for each key. On a shared
// file system the same two functions join ranks on many hosts.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <rondo/api.hpp>
#include <string>

namespace fs = std::filesystem;

namespace {

int run_rank(const fs::path& store, int rank, int size) try {
  const auto set = [&](const std::string& key, const std::string& value) {
    const fs::path temporary = store / std::to_string(rank);  // renamed when whole, so that no reader sees half
    if (!(std::ofstream{temporary} << value << std::flush))
      throw std::runtime_error{"cannot write " + temporary.string()};
    fs::create_directories((store / key).parent_path());
    fs::rename(temporary, store / key);
  };
  const auto get = [&](const std::string& key) -> std::optional<std::string> {
    std::string value;
    return std::getline(std::ifstream{store / key}, value) ? std::optional{value} : std::nullopt;
  };
  rondo::communicator world{rondo::job::from_store(rank, size, set, get)};
  std::printf("rank %d of %d has the sum %d\n", rank, size, world.allreduce(rank + 1));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace

int main() {
  constexpr int size = 4;
  // Only its owner can read this directory. That matters, because the job's key is derived from what is stored there.
  std::string store = "rondo-store-XXXXXX";
  if (::mkdtemp(store.data()) == nullptr) {
    std::perror("cannot make the store");
    return 1;
  }
  for (int rank = 0; rank < size; ++rank)
    if (::fork() == 0) return run_rank(store, rank, size);

  int successes = 0;
  for (int status = 0; ::wait(&status) > 0;) successes += status == 0 ? 1 : 0;
  fs::remove_all(store);
  return successes == size ? 0 : 1;
}
