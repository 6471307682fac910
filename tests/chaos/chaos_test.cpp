// Faults at random moments. TEST_TRIALS says how many trials, TEST_SEED which is the first, and TEST_LANES how many run
// at once. A seed fixes the job and the faults, but not the instant at which they land.
#include <cstdio>

#include "chaos/fault_injector.hpp"
#include "chaos/lanes.hpp"

namespace test::chaos {
namespace {

struct outcome {
  bool right = false, start_up_failed = false;
  clock::duration detection{}, shrinking{};  // on the slowest survivor
  std::uint64_t verified = 0;
};

class trial_checker {
 public:
  trial_checker(const plan& p, const shared_state& b)
      : plan_{p}, shared_{b}, killed_{p.second_victim < 0 ? 0 : only(p.second_victim)} {
    if (p.what == fault::kill) killed_ |= p.hit();
  }

  [[nodiscard]] outcome check() const {
    outcome result{.right = true, .start_up_failed = shared_.joined != plan_.size};
    expect(those(report::end::broken) == 0, "that no value is wrong, and nothing is left over");
    expect((those(report::end::vanished) & ~killed_) == 0, "that no rank crashes");
    check_membership(result.start_up_failed);
    const report* first = nullptr;
    for (int rank = 0; rank < plan_.size; ++rank) {
      const report& r = of(rank);
      result.verified += r.verified;
      if ((killed_ & only(rank)) != 0 || r.how == report::end::left) continue;
      check_blame(rank, result.start_up_failed);
      if (r.how != report::end::finished || r.code == errc{} || result.start_up_failed) continue;
      if (saw_second_death_first(rank)) continue;
      if (first == nullptr) first = &r;
      expect(r.code == first->code && r.blamed == first->blamed, "that all survivors name the same cause");
      result.detection = std::max(result.detection, r.when - shared_.struck_at.load());
      result.shrinking = std::max(result.shrinking, r.longest_shrink);
    }
    return result;
  }

  [[nodiscard]] std::string evidence() const {
    std::string all;
    for (int rank = 0; rank < plan_.size; ++rank) {
      const report& r = of(rank);
      all += text("\n* rank ", rank, ": end ", static_cast<int>(r.how), ", code ", static_cast<int>(r.code),
                  ", blames ", r.blamed, ", members ", r.memberships[0], " ", r.memberships[1], "\n",
                  r.first_words.data(), "\n", r.words.data());
    }
    return all;
  }

 private:
  [[nodiscard]] const report& of(int rank) const { return shared_.reports.at(static_cast<std::size_t>(rank)); }

  [[nodiscard]] rank_set those(report::end how) const {
    rank_set ranks = 0;
    for (int rank = 0; rank < plan_.size; ++rank) ranks |= of(rank).how == how ? only(rank) : 0;
    return ranks;
  }

  // Who must finish, if all have joined.
  [[nodiscard]] rank_set survivors() const {
    const rank_set hit = plan_.hit();
    const rank_set rest = plan_.everyone() & ~hit;
    if (plan_.what < fault::freeze) return (plan_.what == fault::leave ? rest : plan_.everyone()) & ~killed_;
    if (std::popcount(rest) > std::popcount(hit)) return rest & ~killed_;
    return plan_.what == fault::cut && std::popcount(hit) > std::popcount(rest) ? hit : 0;
  }

  // A death that is hidden counts as silence, so the others go on only if they outnumber the dead too.
  [[nodiscard]] bool may_lack_quorum() const {
    return plan_.may_hide_a_death() && std::popcount(survivors()) <= std::popcount(plan_.everyone() & ~survivors()) &&
           killed_ != 0;
  }

  void check_membership(bool start_up_failed) const {
    const rank_set finished = those(report::end::finished);
    expect(start_up_failed || finished == survivors() || (finished == 0 && may_lack_quorum()),
           text("that those who finish are ", survivors()));
    expect(!start_up_failed || plan_.what == fault::kill || plan_.what >= fault::freeze, "that all join");
    for (int rank = 0; rank < plan_.size; ++rank) {
      if ((finished & only(rank)) == 0) continue;
      const report& r = of(rank);
      expect(r.memberships == of(std::countr_zero(finished)).memberships, "that all had the same memberships");
      expect((r.shrinks == 0 ? plan_.everyone() : r.memberships.at(r.shrinks - 1)) == finished,
             "that there is one job");
    }
  }

  // Once a cut is mended, the side that was dropped may learn whom the other has blamed.
  [[nodiscard]] bool heard_the_other_side(int rank) const {
    const rank_set own_side = (plan_.hit() & only(rank)) != 0 ? plan_.hit() : ~plan_.hit();
    for (int other = 0; other < plan_.size; ++other)
      if ((own_side & only(other)) == 0 && of(other).blamed == of(rank).blamed) return true;
    return of(rank).blamed == only(rank);
  }

  // A host that has lost its connections gets no reports until it has dialed again. Meanwhile the second victim may
  // die.
  [[nodiscard]] bool saw_second_death_first(int rank) const {
    return plan_.may_hide_a_death() && plan_.second_victim >= 0 && of(rank).code == errc::peer_lost &&
           of(rank).blamed == only(plan_.second_victim);
  }

  void check_blame(int rank, bool start_up_failed) const {
    const report& r = of(rank);
    const rank_set hit = plan_.hit();
    if (hit == 0) return expect(r.code == errc{}, "that there is no error");
    if (saw_second_death_first(rank)) return;
    const bool is_hit = (hit & only(rank)) != 0;
    const bool may_wake = plan_.what == fault::cut ? r.how != report::end::finished && heard_the_other_side(rank)
                                                   : is_hit && plan_.what == fault::freeze;
    if (may_wake)
      return expect(r.code != errc{} && r.how != report::end::finished, "that a dropped rank gets an error");
    // The rendezvous closes when start-up fails, and a rank that comes later can only name rank 0.
    if (of(0).how == report::end::never_joined &&
        std::string_view{r.first_words.data()}.find("could not reach rank 0's") != std::string_view::npos)
      return expect(r.code == errc::bootstrap && r.blamed == only(0), "that a latecomer names the rendezvous");
    if (plan_.what == fault::mismatch)
      return expect(r.code == errc::mismatch && (r.blamed & hit) != 0, text("that rank ", rank, " names the odd one"));
    const rank_set guilty = is_hit && plan_.what == fault::cut ? ~hit : hit;
    expect(r.blamed != 0 && (r.blamed & ~guilty) == 0, text("that rank ", rank, " names the culprit"));
    const errc due = plan_.what == fault::abort    ? errc::aborted
                     : plan_.what >= fault::freeze ? errc::unreachable
                                                   : errc::peer_lost;
    const bool was_hidden = plan_.what == fault::kill && plan_.may_hide_a_death() && r.code == errc::unreachable;
    expect(r.code == due || was_hidden || start_up_failed, text("that rank ", rank, " says ", to_string(due)));
  }

  const plan& plan_;
  const shared_state& shared_;
  rank_set killed_;
};

outcome try_one(const plan& p) {
  const shared<shared_state> b;
  const ending end = run_job(as::processes, 1, [&](const rondo::job& /*job*/) { fault_injector{p, *b}.run(); })[0];
  const trial_checker checker{p, *b};
  try {
    expect(end.how == "finished", end.message);
    return checker.check();
  } catch (const std::runtime_error& problem) {
    std::printf("%s\n%s%s\n\n", p.to_string().c_str(), problem.what(), checker.evidence().c_str());
    std::ignore = std::fflush(stdout);
    return {};
  }
}

// "median / longest", in milliseconds
std::string spread(std::vector<clock::duration> times) {
  std::erase(times, clock::duration{});
  std::ranges::sort(times);
  return times.empty() ? "" : text(times[times.size() / 2] / 1ms, " / ", times.back() / 1ms);
}

void print_disturbances(std::span<const outcome> all) {
  std::printf("| Disturbance | Trials | Right | Calls checked |\n");
  for (std::size_t kind = 1; kind < disturbance_names.size(); ++kind) {
    std::uint64_t trials = 0;
    std::uint64_t right = 0;
    std::uint64_t calls = 0;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (plan{seed() + i, campaign::no_deaths}.beside != static_cast<disturbance>(kind)) continue;
      ++trials;
      right += all[i].right ? 1U : 0U;
      calls += all[i].verified;
    }
    std::printf("%s",
                text("| ", disturbance_names.at(kind), " | ", trials, " | ", right, " | ", calls, " |\n").c_str());
  }
}

void print_faults(std::span<const outcome> all) {
  std::printf(
      "| Fault | Trials | Right | In start-up | With a second death | Calls checked | Detection, ms | Shrink, ms |\n");
  for (std::size_t kind = 0; kind < fault_names.size(); ++kind) {
    std::uint64_t right = 0;
    std::uint64_t early = 0;
    std::uint64_t twice = 0;
    std::uint64_t calls = 0;
    std::vector<clock::duration> detection;
    std::vector<clock::duration> shrinking;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const plan p{seed() + i, campaign::all_faults};
      if (p.what != static_cast<fault>(kind)) continue;
      right += all[i].right ? 1U : 0U;
      early += all[i].start_up_failed ? 1U : 0U;
      twice += p.second_victim >= 0 && !all[i].start_up_failed ? 1U : 0U;
      calls += all[i].verified;
      detection.push_back(all[i].detection);
      shrinking.push_back(all[i].shrinking);
    }
    std::printf("%s", text("| ", fault_names.at(kind), " | ", detection.size(), " | ", right, " | ", early, " | ",
                           twice, " | ", calls, " | ", spread(detection), " | ", spread(shrinking), " |\n")
                          .c_str());
  }
}

std::vector<outcome> run_trials(campaign kind, const char* usual_count) {
  return run_in_lanes<outcome>(usual_count, [&](std::uint64_t number) { return try_one(plan{number, kind}); });
}

}  // namespace

TEST_CASE("every trial of chaos ends in the right result or the right error", "[hosts]") {
  const std::vector<outcome> all = run_trials(campaign::all_faults, "24");
  print_faults(all);
  CHECK(std::ranges::all_of(all, &outcome::right));
}

TEST_CASE("every trial of chaos in which no rank dies ends without an error", "[hosts]") {
  const std::vector<outcome> all = run_trials(campaign::no_deaths, "14");
  print_disturbances(all);
  CHECK(std::ranges::all_of(all, &outcome::right));
}

}  // namespace test::chaos
