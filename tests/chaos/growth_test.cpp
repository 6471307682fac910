// Faults at random moments of joins. The variables are those of chaos_test.cpp.
#include <cstdio>

#include "chaos/growth_trial.hpp"
#include "chaos/lanes.hpp"

namespace test::chaos {
namespace {

struct growth_outcome {
  bool right = false, finished = false;
  int admitted = 0;
  std::uint64_t verified = 0;
};

// Only a rank that is frozen or cut off may be dropped, and only then may the others lack a quorum.
growth_outcome check(join_fault what, const growth_state& state) {
  using end = growth_report::end;
  growth_outcome result{.right = true};
  const std::span reports = std::span{state.reports}.first(static_cast<std::size_t>(state.started));
  rank_set finished = 0;
  for (int number = 0; const growth_report& report : reports) {
    const bool was_killed = (state.killed & only(number)) != 0;
    const bool is_lost = report.code == errc::unreachable || report.code == errc::peer_lost ||
                         (report.size == 0 && report.code == errc::bootstrap);
    expect(was_killed || report.how == end::finished ||
               (report.how == end::failed && what >= join_fault::freeze && is_lost),
           text("that process ", number, " finishes"));
    finished |= report.how == end::finished ? only(number) : 0;
    result.verified += report.verified;
    result.admitted += report.is_newcomer && report.size != 0 ? 1 : 0;
    ++number;
  }
  result.finished = finished != 0;
  const auto first = std::ranges::find(reports, end::finished, &growth_report::how);
  for (const growth_report& report : reports)
    expect(report.how != end::finished ||
               (report.finished_with == finished && report.steps == first->steps && report.history == first->history),
           "that all who finish are one job");
  return result;
}

growth_outcome try_growing(std::uint64_t number) {
  const shared<growth_state> state;
  const ending end =
      run_job(as::processes, 1, [&](const rondo::job& /*job*/) { growth_trial{number, *state}.run(); })[0];
  const join_fault what = growth_trial::fault_of(number);
  try {
    expect(end.how == "finished", end.message);
    return check(what, *state);
  } catch (const std::runtime_error& problem) {
    std::string evidence = text("seed ", number, ": ", join_fault_names.at(static_cast<std::size_t>(what)), "; killed ",
                                state->killed, "\n", problem.what());
    for (const growth_report& r : std::span{state->reports}.first(static_cast<std::size_t>(state->started)))
      evidence += text("\n* rank ", r.rank.load(), " of ", r.size.load(), ", end ", static_cast<int>(r.how), ": ",
                       r.words.data());
    std::printf("%s\n\n", evidence.c_str());
    std::ignore = std::fflush(stdout);
    return {};
  }
}

}  // namespace

TEST_CASE("every trial of chaos with joins ends in one job with the right state", "[hosts]") {
  const std::vector<growth_outcome> all = run_in_lanes<growth_outcome>("16", try_growing);
  std::printf("| Fault | Trials | Right | The job finished | Newcomers admitted | Calls checked |\n");
  for (std::size_t kind = 0; kind < join_fault_names.size(); ++kind) {
    std::array<std::uint64_t, 5> sums{};
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (growth_trial::fault_of(seed() + i) != static_cast<join_fault>(kind)) continue;
      const std::array<std::uint64_t, 5> row{1, all[i].right ? 1U : 0U, all[i].finished ? 1U : 0U,
                                             static_cast<unsigned>(all[i].admitted), all[i].verified};
      std::ranges::transform(sums, row, sums.begin(), std::plus{});
    }
    std::string line = text("| ", join_fault_names.at(kind), " |");
    for (const std::uint64_t sum : sums) line += text(" ", sum, " |");
    std::printf("%s\n", line.c_str());
  }
  CHECK(std::ranges::all_of(all, &growth_outcome::right));
}

}  // namespace test::chaos
