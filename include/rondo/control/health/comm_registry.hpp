// Turns what the mesh hears, and fails to hear, into verdicts. A lost rank fails only the communicators that it is in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <rondo/control/health/comm_monitor.hpp>
#include <rondo/control/health/failure_detector.hpp>
#include <rondo/control/health/final_call_checker.hpp>
#include <rondo/control/net/extra_links.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

class comm_registry {
 public:
  comm_registry(int rank, mesh& links, extra_links& contacts, failure_detector& losses)
      : rank_{rank}, mesh_{links}, contacts_{contacts}, losses_{losses} {}

  // Its other members may have been quicker, and have failed or left already.
  [[gnu::cold]] void add_comm(comm_state& members) {
    dockets_.emplace_back(members, mesh_);
    for (const gossip& old : mesh_.desk().standing()) {
      wire::reader in{old.body};
      const topic about = in.choice(topic::thinned);
      if (about <= topic::call_history && in.number() == members.id) dockets_.back().hear(about, old.precedence, in);
    }
    mourn(dockets_.back());
  }

  // This rank will make no more calls there.
  [[gnu::cold]] void announce_leaving(const std::shared_ptr<comm_state>& members) {
    comm_monitor* const d = find(members->id);
    if (d == nullptr) return;
    if (!members->health.failed()) d->announce_calls(true);
    final_calls.add(members, d->claims());
  }

  [[gnu::cold]] void remove_comm(const std::shared_ptr<comm_state>& members) {
    announce_leaving(members);
    dockets_.remove_if([&](const comm_monitor& d) { return d.members().id == members->id; });
  }

  // Null unless this rank has that communicator.
  [[nodiscard, gnu::cold]] comm_monitor* find(std::uint64_t id) {
    for (comm_monitor& d : dockets_)
      if (d.members().id == id) return &d;
    return nullptr;
  }

  [[nodiscard, gnu::cold]] std::size_t failures() const {
    return static_cast<std::size_t>(
        std::ranges::count_if(dockets_, [](const comm_monitor& d) { return d.members().health.failed(); }));
  }

  [[nodiscard]] bool deliberates() const { return std::ranges::any_of(dockets_, &comm_monitor::deliberates); }

  [[gnu::cold]] void commit_failure() {
    for (comm_monitor& d : dockets_) d.commit_failure();
  }

  // Tells a rank that has asked that this one does not have that communicator.
  [[gnu::cold]] void deny(int asker, std::uint64_t id) { mesh_.tell(asker, wire::pack(topic::has_left, id, rank_)); }

  // For a failure that this rank alone knows of. It lies with `job_rank`.
  [[gnu::cold]] void blame_rank(int job_rank, errc code, std::string_view words) {
    for (comm_monitor& d : dockets_)
      if (const int rank = d.members().find(job_rank); rank >= 0)
        d.declare_failure({{code, words, {rank}}, d.members().calls.finished()});
  }

  // `in` has read the item's topic.
  [[gnu::cold]] void hear(int from, const gossip& item, topic about, wire::reader& in) {
    if (about == topic::thinned) return contacts_.note_thinning();
    if (about == topic::failed_rank) return losses_.hear(item, in);
    const std::uint64_t id = in.number();
    comm_monitor* const d = find(id);
    if (about == topic::call_history) final_calls.hear(id, in);
    if (about == topic::still_there) {
      if (d == nullptr) deny(from, id);
    } else if (d != nullptr) {
      d->hear(about, item.precedence, in);
    }
  }

  [[gnu::cold]] void review() {
    losses_.review();
    if (!losses_.casualties().empty()) contacts_.note_thinning();
    contacts_.review();
    for (comm_monitor& d : dockets_) {
      mourn(d);
      d.review();
      contacts_.keep_together(d.members());
    }
  }

  final_call_checker final_calls;

 private:
  [[gnu::cold]] void mourn(comm_monitor& d) const {
    const comm_state& members = d.members();
    if (members.health.failed()) return;
    for (const failed_rank& lost : losses_.casualties())
      if (const int rank = members.find(lost.rank); rank >= 0)
        d.consider({{lost.fate.code(), text(members.name(rank), " ", lost.fate.message()), {rank}}}, lost.precedence);
  }

  int rank_;
  mesh& mesh_;
  extra_links& contacts_;
  failure_detector& losses_;
  std::list<comm_monitor> dockets_;
};

}  // namespace rondo::detail
