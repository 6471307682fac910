// Turns what the mesh hears, and fails to hear, into verdicts. A lost rank fails only the communicators that it is in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <rondo/control/docket.hpp>
#include <rondo/control/outreach.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

class referee {
 public:
  referee(const wire::roster& ranks, mesh& links, outreach& contacts, interval liveness)
      : ranks_{ranks}, mesh_{links}, contacts_{contacts}, liveness_{liveness} {}

  // Its other members may have been quicker, and have failed or left already.
  [[gnu::cold]] void enrol(group& members) {
    dockets_.emplace_back(members, mesh_);
    for (const casualty& c : casualties_) condemn(dockets_.back(), c);
    for (const mesh::item& old : mesh_.standing()) {
      wire::reader in{old.news};
      const topic about = in.choice(topic::thinned);
      if (about > topic::claim || in.number() != members.id) continue;
      dockets_.back().hear(about, in);
      if (about == topic::verdict) return;
    }
  }

  [[gnu::cold]] void withdraw(const group& members) {
    if (docket* const d = find(members.id); d != nullptr && !members.state.failed()) d->make_claim(true);
    dockets_.remove_if([&](const docket& d) { return d.members().id == members.id; });
  }

  // Null unless this rank has that communicator.
  [[nodiscard, gnu::cold]] docket* find(std::uint64_t id) {
    for (docket& d : dockets_)
      if (d.members().id == id) return &d;
    return nullptr;
  }

  [[nodiscard, gnu::cold]] std::size_t failures() const {
    return static_cast<std::size_t>(
        std::ranges::count_if(dockets_, [](const docket& d) { return d.members().state.failed(); }));
  }

  // For a failure that this rank alone knows of. It lies with `job_rank`.
  [[gnu::cold]] void rule_against(int job_rank, errc code, std::string_view words) {
    for (docket& d : dockets_)
      if (const int rank = d.members().find(job_rank); rank >= 0)
        d.rule({{code, words, {rank}}, d.members().calls.finished()});
  }

  [[gnu::cold]] void hear(int from, std::string_view news) {
    wire::reader in{news};
    const topic about = in.choice(topic::thinned);
    if (about == topic::thinned) return contacts_.note_thinning();
    if (about == topic::casualty) return mourn({in.index(ranks_.size()), wire::read_error(in)});
    const std::uint64_t id = in.number();
    docket* const d = find(id);
    if (about == topic::still_there) {
      if (d == nullptr) mesh_.tell(from, wire::pack(topic::has_left, id, ranks_.rank()));
    } else if (d != nullptr) {
      d->hear(about, in);
    }
  }

  [[gnu::cold]] void review() {
    for (const mesh::neighbour& n : mesh_.neighbours()) {
      if (n.vanished())
        report(n.rank, errc::peer_lost,
               "died, or exited without destroying its communicator"
               "\nSee its own output, and the kernel's log on its host for a kill for lack of memory.");
      if (n.line.open() && n.silence > liveness_)
        report(n.rank, errc::unreachable,
               text("has been silent to ", ranks_.name(ranks_.rank()), " for ", spell(n.silence),
                    "\nIt is frozen or cut off. To debug a stopped rank, set RONDO_LIVENESS=never."));
    }
    contacts_.review();
    for (docket& d : dockets_) {
      d.review();
      contacts_.keep_together(d.members());
    }
  }

 private:
  // The message lacks the rank's name, which is another in each communicator.
  struct casualty {
    int rank;
    error fate;
  };

  [[gnu::cold]] void report(int rank, errc code, std::string_view fate) {
    if (std::ranges::find(casualties_, rank, &casualty::rank) != casualties_.end()) return;
    const casualty found{rank, {code, fate}};
    const std::string key = wire::pack(topic::casualty, rank);
    mesh_.announce(key, key + wire::pack_error(found.fate), true);
    mourn(found);
  }

  [[gnu::cold]] void mourn(const casualty& lost) {
    casualties_.push_back(lost);
    contacts_.note_thinning();
    for (const docket& d : dockets_) condemn(d, lost);
  }

  [[gnu::cold]] static void condemn(const docket& d, const casualty& lost) {
    group& members = d.members();
    if (const int rank = members.find(lost.rank); rank >= 0)
      members.state.record({{lost.fate.code(), text(members.name(rank), " ", lost.fate.message()), {rank}}});
  }

  const wire::roster& ranks_;
  mesh& mesh_;
  outreach& contacts_;
  interval liveness_;
  std::list<docket> dockets_;
  std::vector<casualty> casualties_;
};

}  // namespace rondo::detail
