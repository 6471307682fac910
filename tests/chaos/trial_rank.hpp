// A rank in a chaos trial. It makes random calls and checks each against the oracle, and after an error it shrinks.
#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <random>

#include "chaos/plan.hpp"
#include "support/call_series.hpp"

namespace test::chaos {

class call_mix {
 public:
  explicit call_mix(std::uint64_t seed) : seed_{seed} {}

  const std::vector<call_case>& for_size(int size) {
    std::vector<call_case>& cases = by_size_[size];
    const auto ranks = static_cast<std::size_t>(size);
    std::mt19937_64 random{(seed_ * 16) + ranks};
    while (cases.size() < 8) {
      const auto kind = static_cast<call>(random() % (static_cast<unsigned>(call::alltoallv_in_place) + 1));
      const combination& what = combinations()[random() % combinations().size()];
      const std::size_t longest = (kind < call::reduce_scatter ? 600'000 : 600'000 / ranks) / what.size;
      const std::size_t count = random() % (cases.size() == 3 ? longest : 300);
      const std::size_t root = random() % ranks;
      cases.emplace_back(kind, what, count, ranks, root, random);
    }
    return cases;
  }

 private:
  std::uint64_t seed_;
  std::map<int, std::vector<call_case>> by_size_;
};

class trial_rank {
 public:
  trial_rank(const plan& p, int rank, call_mix& cases, shared_state& shared)
      : plan_{p},
        rank_{rank},
        cases_{cases},
        shared_{shared},
        report_{shared.reports.at(static_cast<std::size_t>(rank))},
        members_(static_cast<std::size_t>(p.size)),
        own_{(p.seed * 16) + static_cast<unsigned>(rank)} {
    std::iota(members_.begin(), members_.end(), 0);
  }

  void run() {
    const std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
    const std::ptrdiff_t threads = entries_in("/proc/self/task");
    try {
      const report::end how = take_part();
      expect(entries_in("/proc/self/fd") == descriptors, "that no descriptor is left");
      wait_until([&] { return entries_in("/proc/self/task") == threads; });  // a joined thread lingers in /proc
      report_.how = how;
    } catch (const std::exception& problem) {
      keep(problem, report_.words);
      report_.how = report::end::broken;
    }
  }

 private:
  static void keep(const std::exception& problem, std::array<char, 1024>& words) {
    std::string_view{problem.what()}.copy(words.data(), words.size() - 1);
  }

  void note_first(const rondo::error& problem) {
    if (report_.code != errc{}) return;
    report_.when = clock::now();
    report_.code = problem.code();
    for (const int rank : problem.ranks()) report_.blamed |= only(rank);
    keep(problem, report_.first_words);
  }

  report::end take_part() {
    std::optional<rondo::communicator> world;
    try {
      const std::string root = text("10.1.0.", plan_.host_of[0] + 1, ":29400");
      world.emplace(rondo::job::at(root, rank_, plan_.size), plan_.chosen);
    } catch (const rondo::error& problem) {
      note_first(problem);
      return report::end::never_joined;
    }
    ++shared_.joined;
    for (std::optional<std::pair<int, std::uint64_t>> before;;) {
      try {
        if (before) verify_lineage(*world, before->first, before->second);
        return play(*world);
      } catch (const rondo::error& problem) {
        note_first(problem);
      }
      before = {world->rank(), world->last_call()};
      try {
        shrink(*world);
      } catch (const rondo::error& problem) {
        keep(problem, report_.words);
        expect(problem.code() == errc::unreachable, problem.what());
        return report::end::shut_out;
      }
    }
  }

  void shrink(rondo::communicator& world) {
    ++shared_.shrinking;
    const clock::time_point start = clock::now();
    world = world.shrink();
    report_.longest_shrink = std::max(report_.longest_shrink, clock::now() - start);
    std::vector<int> now = world.previous_ranks();
    rank_set& all = report_.memberships.at(report_.shrinks++);
    for (int& member : now) all |= only(member = members_.at(static_cast<std::size_t>(member)));
    members_ = now;
    ++shared_.shrunk;
  }

  static void verify_lineage(rondo::communicator& world, int old_rank, std::uint64_t last_call) {
    std::vector<int> old_ranks(static_cast<std::size_t>(world.size()));
    world.allgather(std::span{&old_rank, 1}, old_ranks);
    expect(old_ranks == world.previous_ranks());
    expect(world.allreduce(last_call, rondo::min) == world.last_common_call());
  }

  report::end play(rondo::communicator& world) {
    host_place place;
    do {
      for (const call_case& s : cases_.for_size(world.size())) {
        if (rank_ == plan_.victim && s.kind != call::sendrecv && shared_.misbehave.exchange(false)) {
          shared_.struck_at = clock::now();
          if (plan_.what == fault::leave) return report::end::left;
          misbehave(world);
          continue;
        }
        call_buffers buffers{s, world.rank(), own_, place};
        own_() % 8 == 0 ? buffers.perform(world.async()).wait() : buffers.perform(world);
        buffers.verify("chaos", place);
        ++report_.verified;
      }
    } while (world.allreduce(shared_.finish ? 1 : 0, rondo::min) == 0);
    try {
      world.close();
    } catch (const rondo::error& problem) {  // a link that is mended may let a doomed rank finish its last call
      note_first(problem);
      return report::end::shut_out;
    }
    return report::end::finished;
  }

  void misbehave(rondo::communicator& world) {
    std::vector<std::int8_t> odd(700'001);  // longer than any case
    if (plan_.what == fault::abort) {
      world.abort("chaos");
      world.check();
    }
    own_() % 2 == 0 ? world.allreduce(odd) : world.broadcast(odd, world.rank());
  }

  const plan& plan_;
  int rank_;
  call_mix& cases_;
  shared_state& shared_;
  report& report_;
  std::vector<int> members_;
  std::mt19937_64 own_;
};

}  // namespace test::chaos
