// The compressed allreduce: a direct exchange of encoded blocks, in two rounds of n-1 messages. A value is encoded at
// most twice, however many participants there are, so its error does not grow with them as it would round a ring.
//
//   encode block p, and send it to participant p  ->  p adds all, and encodes the sum  ->  all decode p's sum
//
// Participant p decodes its own sum too, so all get the same bits.
#pragma once

#include <rondo/schedule/schedule.hpp>
#include <vector>

namespace rondo::detail {

[[gnu::cold]] inline schedule compressed_allreduce(const schedule_args& args) {
  schedule sched{args.size()};

  // The canonical order is given up, so a host contributes one sum, whichever ranks it has.
  const std::vector<int>& members = args.participants[args.me].members;
  const block_range input = sched.whole(buffer_kind::input);
  const block_range mine = members.size() == 1 ? input : sched.new_scratch(false, input);
  sched.contributions.push_back({{members.front(), static_cast<int>(members.size())}, mine});

  sched.next_round();
  std::vector<block_range> encoded;
  for (int distance = 1; distance < args.size(); ++distance)
    encoded.push_back(sched.copy(mine.part(args.ahead(distance), 1), sched.new_encoded(args.ahead(distance))));

  sched.next_round();
  std::vector<block_range> terms{mine.part(args.me, 1)};
  for (int distance = 1; const block_range& block : encoded) {
    sched.send(args.ahead(distance), block);
    terms.push_back(sched.receive(args.behind(distance), sched.new_encoded(args.me)));
    ++distance;
  }
  const block_range sum = sched.fold(terms, sched.new_encoded(args.me));

  sched.next_round();
  sched.copy(sum, {buffer_kind::output, args.me, 1});
  for (int distance = 1; distance < args.size(); ++distance) {
    const int peer = args.behind(distance);
    sched.send(args.ahead(distance), sum);
    sched.copy(sched.receive(peer, sched.new_encoded(peer)), {buffer_kind::output, peer, 1});
  }
  return sched;
}

}  // namespace rondo::detail
