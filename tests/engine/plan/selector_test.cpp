// The selector on made-up topologies. The arithmetic behind each expected figure is in the comment beside it.
#include <initializer_list>
#include <rondo/engine/net/segment_steps.hpp>
#include <rondo/engine/plan/describe_plan.hpp>
#include <rondo/engine/plan/plan_cache.hpp>
#include <vector>

#include "support/catalogue.hpp"
#include "support/catch.hpp"

namespace test::selector {
namespace {

using rondo::detail::algorithm;
using rondo::detail::call_shape;
using rondo::detail::call_source;
using rondo::detail::collective;
using rondo::detail::comm_topology;
using rondo::detail::placement;
using rondo::detail::plan;
using rondo::detail::schedule_algorithm;
using rondo::detail::stage;
using rondo::detail::stage_kind;
using rondo::detail::stage_scope;
using enum collective;
using enum stage_kind;
using kinds = std::vector<stage_kind>;

std::span<const schedule_algorithm> schedules_of(collective kind) {
  const std::vector<listed_algorithm> all = every_algorithm();
  return {std::ranges::find(all, kind, &listed_algorithm::kind)->how,
          static_cast<std::size_t>(std::ranges::count(all, kind, &listed_algorithm::kind))};
}

comm_topology cluster(int hosts, int ranks_each) { return comm_topology{hosts_of(hosts * ranks_each, ranks_each)}; }

comm_topology gpus(int hosts, int ranks_each) {
  comm_topology topology = cluster(hosts, ranks_each);
  if (hosts == 1) topology.gpu = {.peer_channels = 8, .peer_cell_bytes = 64 << 10, .one_shot_cell_bytes = 4096};
  topology.gpu.islands = topology.hosts;
  return topology;
}

call_shape on_gpu(collective kind, std::size_t bytes) {
  return {.kind = kind, .source = call_source::gpu, .count = bytes};
}

plan plan_of(const comm_topology& topology, const call_shape& call) {
  return select_plan(call, topology, schedules_of(call.kind));
}
plan plan_of(const comm_topology& topology, collective kind, std::size_t bytes) {
  return plan_of(topology, {.kind = kind, .count = bytes});
}

kinds kinds_of(const plan& selected) {
  kinds all;
  for (const stage& each : selected.stages()) all.push_back(each.kind);
  return all;
}
kinds stages_of(const comm_topology& topology, const call_shape& call) { return kinds_of(plan_of(topology, call)); }
kinds stages_of(const comm_topology& topology, collective kind, std::size_t bytes) {
  return kinds_of(plan_of(topology, kind, bytes));
}

std::string words_for(const comm_topology& topology, const call_shape& call) {
  return describe_plan(call, topology, schedules_of(call.kind));
}

const kinds two_levels{shm_reduce_to_leaders, schedule, shm_copy_from_leaders};

}  // namespace

TEST_CASE("a communicator of one copies, on the host and on a GPU") {
  CHECK(stages_of(cluster(1, 1), allreduce, 1 << 20) == kinds{copy_local});
  CHECK(stages_of(gpus(1, 1), on_gpu(alltoall, 8)) == kinds{copy_local});
}

TEST_CASE("on one host, one-shot gives way to two-shot sooner the more ranks there are") {
  // 1536 n / (n^2 - 2n + 2), and for a reduce at least 8 * 1536 / (n - 1)^2. Where ranks share cores it is 49152 in
  // place of 1536.
  const auto [ranks, oversubscribed, allreduce_limit, reduce_limit] =
      GENERATE(table<int, bool, std::size_t, std::size_t>({{3, false, 921, 3072},
                                                           {4, false, 614, 1365},
                                                           {8, false, 245, 250},
                                                           {16, false, 108, 108},
                                                           {4, true, 19'660, 43'690}}));
  comm_topology host = cluster(1, ranks);
  host.oversubscribed = oversubscribed;
  for (const auto& [kind, limit] : {std::pair{allreduce, allreduce_limit}, {reduce, reduce_limit}}) {
    CHECK(stages_of(host, kind, limit) == kinds{shm_one_shot});
    CHECK(stages_of(host, kind, limit + 1) == kinds{shm_two_shot});
  }
}

TEST_CASE("on two ranks a reduce of any length takes one shot, unless it may be on arrays from allocate") {
  CHECK(stages_of(cluster(1, 2), reduce, 1 << 30) == kinds{shm_one_shot});
  CHECK(stages_of(cluster(1, 2), {.kind = reduce, .has_allocations = true, .count = 12'289}) == kinds{shm_two_shot});
  CHECK(stages_of(cluster(1, 2), allreduce, 1536) == kinds{shm_one_shot});
  CHECK(stages_of(cluster(1, 2), allreduce, 1537) == kinds{shm_two_shot});
}

TEST_CASE("on a host of over 16 ranks, barriers and reductions of up to 8 KiB go up a tree") {
  CHECK(stages_of(cluster(1, 16), barrier, 0) == kinds{shm_one_shot});
  CHECK(stages_of(cluster(1, 17), barrier, 0) == kinds{shm_tree});
  for (const collective kind : {allreduce, reduce}) {
    CHECK(stages_of(cluster(1, 17), kind, 8192) == kinds{shm_tree});
    CHECK(stages_of(cluster(1, 17), kind, 8193) == kinds{shm_two_shot});
  }
}

TEST_CASE("compression is planned only between hosts, in whole blocks of the codec") {
  const call_shape call{.kind = allreduce, .count = 1'000'001, .element_size = 4, .codec = rondo::codec::int8};
  CHECK(plan_of(cluster(1, 4), call).codec == rondo::codec::none);
  const plan between = plan_of(cluster(3, 2), call);
  CHECK((between.codec == rondo::codec::int8 && kinds_of(between) == two_levels && between.block_elements % 256 == 0));
}

TEST_CASE("on one host, only long scans of over four ranks and very wide elements leave shared memory") {
  for (const collective kind : {barrier, reduce_scatter, allgather, gather, scatter, alltoall})
    CHECK(stages_of(cluster(1, 8), kind, kind == barrier ? 0 : 64 << 20) == kinds{shm_one_shot});
  CHECK(stages_of(cluster(1, 8), broadcast, 64 << 20) == kinds{shm_broadcast});
  for (const collective kind : {scan, exscan}) {
    CHECK(stages_of(cluster(1, 4), kind, 64 << 20) == kinds{shm_one_shot});
    CHECK(stages_of(cluster(1, 5), kind, 451) == kinds{shm_one_shot});  // 1536 * 5 / 17
    CHECK(stages_of(cluster(1, 5), kind, 452) == kinds{schedule});
  }
  // A slot of 512 KiB must hold one element for each of 4 ranks.
  CHECK(stages_of(cluster(1, 4), {.kind = allreduce, .count = 1, .element_size = 131'072}) == kinds{shm_two_shot});
  CHECK(stages_of(cluster(1, 4), {.kind = allreduce, .count = 1, .element_size = 131'073}) == kinds{schedule});
}

TEST_CASE("a forced algorithm overrides the thresholds, in every collective that has it") {
  comm_topology host = cluster(1, 8);
  host.forced.allreduce = algorithm::two_shot;
  CHECK(stages_of(host, allreduce, 8) == kinds{shm_two_shot});
  host.forced.allreduce = algorithm::one_shot;
  CHECK(stages_of(host, allreduce, 1 << 20) == kinds{shm_one_shot});
  CHECK(stages_of(host, scan, 1 << 20) == kinds{shm_one_shot});
  host.forced.allreduce = algorithm::halving_doubling;
  REQUIRE(stages_of(host, allreduce, 8) == kinds{schedule});
  CHECK(plan_of(host, allreduce, 8).schedule->name == algorithm::halving_doubling);
  CHECK(stages_of(host, allgather, 8) == kinds{shm_one_shot});
}

TEST_CASE("between hosts, each collective has the shared-memory stages that it needs") {
  const auto stages = [](collective kind) {
    const plan selected = plan_of(cluster(4, 4), kind, kind == barrier ? 0 : 1 << 20);
    return std::vector<stage>{selected.stages().begin(), selected.stages().end()};
  };
  using enum stage_scope;
  const stage fold{shm_reduce_to_leaders, each_host};
  const stage network{schedule, leaders};
  CHECK(stages(barrier) == std::vector{fold, network, {shm_copy_from_leaders, each_host}});
  CHECK(stages(allreduce) == std::vector{fold, network, {shm_copy_from_leaders, each_host}});
  CHECK(stages(reduce) == std::vector{fold, network, {shm_copy_from_leaders, root_host}});
  CHECK(stages(broadcast) == std::vector{{shm_broadcast, root_host}, network, {shm_copy_from_leaders, other_hosts}});
  CHECK(stages(reduce_scatter) == std::vector{fold, network});
  CHECK(stages(allgather) == std::vector{network, {shm_copy_from_leaders, each_host}});
  for (const collective kind : {scan, exscan, gather, scatter, alltoall})
    CHECK(stages(kind) == std::vector{stage{schedule, all_ranks}});
}

TEST_CASE("hosts are the participants only on the placements that the algorithm supports") {
  using list = std::vector<int>;
  // Whether dissemination, halving_doubling and direct run between hosts.
  const auto [host_of_rank, expected] = GENERATE(table<list, list>({
      {{0, 0, 1, 1}, {1, 1, 1}},
      {{0, 0, 1}, {1, 1, 1}},
      {{0, 0, 0, 1, 1, 1}, {1, 0, 1}},  // a host of three is no subtree of the canonical order
      {{0, 1, 0, 1}, {0, 0, 1}},
      {{0, 1, 2, 3}, {0, 0, 0}},
  }));
  comm_topology topology{placement{host_of_rank}};
  list found;
  for (const algorithm forced : {algorithm::dissemination, algorithm::halving_doubling, algorithm::direct}) {
    topology.forced.allreduce = forced;
    found.push_back(stages_of(topology, allreduce, 1024) == two_levels ? 1 : 0);
  }
  CHECK(found == expected);
  topology.shared_memory = false;
  CHECK(stages_of(topology, allreduce, 1024) == kinds{schedule});
}

TEST_CASE("a vector gets a rail for each 32 KiB, and shares of 1 KiB get one for each rank of equal hosts") {
  CHECK(plan_of(cluster(2, 4), allreduce, 65'535).rails == 1);
  CHECK(plan_of(cluster(2, 4), allreduce, 65'536).rails == 2);
  CHECK(plan_of(cluster(2, 4), allreduce, 64 << 20).rails == 4);
  CHECK(plan_of(cluster(2, 4), allgather, 1023).rails == 0);
  CHECK(plan_of(cluster(2, 4), allgather, 1024).rails == 4);
  const comm_topology uneven{hosts_of(7, 4)};
  CHECK(plan_of(uneven, allreduce, 64 << 20).rails == 3);
  CHECK(plan_of(uneven, allgather, 64 << 20).rails == 0);
}

TEST_CASE("a call is cut into even segments, whose messages are at most the link's full length") {
  comm_topology topology = cluster(2, 4);
  topology.forced.allreduce = algorithm::direct;
  // 4 rails of 2 blocks of 256 KiB hold 524,288 floats, so 1,200,000 take 3 segments of 400,000.
  const plan floats = plan_of(topology, {.kind = allreduce, .count = 1'200'000, .element_size = 4});
  CHECK((floats.segments == 3 && floats.segment_bytes == 1'600'000 && floats.block_elements == 50'000));
  // 16-bit floats travel as float, so they are cut alike.
  const plan halves = plan_of(topology, {.kind = allreduce, .count = 1'200'000, .element_size = 2, .partial_size = 4});
  CHECK((halves.segments == 3 && halves.segment_bytes == 800'000));
  // The ranks of an alltoallv must agree on a block's length, whatever their counts.
  const plan few = plan_of(topology, {.kind = alltoall, .pairwise = true, .count = 5});
  const plan many = plan_of(topology, {.kind = alltoall, .pairwise = true, .count = 600'000});
  CHECK((few.block_elements == 262'144 && many.block_elements == 262'144));
  CHECK((few.segments == 1 && many.segments == 3));
}

TEST_CASE("a large host works by locality groups, unless the collective has shares or an algorithm is forced") {
  comm_topology host = cluster(1, 24);
  host.locality_groups.emplace(hosts_of(24, 8));
  for (const collective kind : {allreduce, reduce}) CHECK(stages_of(host, kind, 8193) == two_levels);
  CHECK(stages_of(host, broadcast, 8) == kinds{shm_broadcast, schedule, shm_copy_from_leaders});
  CHECK(stages_of(host, allgather, 1 << 20) == kinds{shm_one_shot});
  host.forced.allreduce = algorithm::two_shot;
  CHECK(stages_of(host, allreduce, 8) == kinds{shm_two_shot});
}

TEST_CASE("over peer memory, a kernel takes one step until a GPU would send 128 KiB") {
  // 3 * 43,690 <= 131,072. Its 8 channels would take 5,462 bytes each, but a one-shot cell holds 4,096.
  const plan small = plan_of(gpus(1, 4), on_gpu(allreduce, 43'690));
  CHECK(kinds_of(small) == kinds{gpu_one_shot});
  CHECK((small.block_bytes == 43'690 && small.segment_bytes == 4096 && small.segments == 11 && small.channels == 8));
  // A quarter is 10,923 bytes, or 683 packs of 16, and no segment is shorter than 2,048.
  const plan large = plan_of(gpus(1, 4), on_gpu(allreduce, 43'691));
  CHECK(kinds_of(large) == kinds{gpu_two_shot});
  CHECK((large.block_bytes == 10'928 && large.segment_bytes == 2048 && large.channels == 6));

  CHECK(stages_of(gpus(1, 4), on_gpu(reduce, 8)) == kinds{gpu_two_shot});
  CHECK(stages_of(gpus(1, 4), on_gpu(broadcast, 131'072)) == kinds{gpu_exchange});
  CHECK(stages_of(gpus(1, 4), on_gpu(broadcast, 131'073)) == kinds{gpu_two_shot});
  CHECK(stages_of(gpus(1, 2), on_gpu(broadcast, 64 << 20)) == kinds{gpu_exchange});
  CHECK(stages_of(gpus(1, 4), on_gpu(reduce_scatter, 64 << 20)) == kinds{gpu_exchange});
  CHECK(stages_of(gpus(1, 4), {.kind = alltoall, .source = call_source::gpu, .pairwise = true}) == kinds{schedule});
}

TEST_CASE("between islands each GPU leads a rail, with stages over peer memory around the schedule") {
  const kinds all_three{gpu_reduce_to_leaders, schedule, gpu_copy_from_leaders};
  const plan large = plan_of(gpus(2, 8), on_gpu(allreduce, 64 << 20));
  CHECK((kinds_of(large) == all_three && large.rails == 8 && large.segment_bytes == 8 << 20));
  CHECK(plan_of(gpus(2, 8), on_gpu(allreduce, 1 << 20)).segments == 2);
  CHECK(stages_of(gpus(2, 8), on_gpu(reduce, 64 << 20)) == all_three);
  CHECK(stages_of(gpus(2, 8), on_gpu(broadcast, 64 << 20)) ==
        kinds{gpu_scatter_to_leaders, schedule, gpu_copy_from_leaders});
  CHECK(stages_of(gpus(2, 8), on_gpu(reduce_scatter, 1 << 20)) == kinds{gpu_reduce_to_leaders, schedule});
  CHECK(stages_of(gpus(2, 8), on_gpu(allgather, 1 << 20)) == kinds{schedule, gpu_copy_from_leaders});
  CHECK(plan_of(gpus(2, 8), on_gpu(alltoall, 1 << 20)).over_peer_memory);
}

TEST_CASE("among CPU ranks, a call that may be on a host value needs no peer memory") {
  comm_topology topology = gpus(2, 2);
  topology.mixes_devices = true;
  for (const call_shape& call : {on_gpu(allreduce, 1), on_gpu(broadcast, 4096)}) {
    const plan selected = plan_of(topology, call);
    CHECK((kinds_of(selected) == kinds{schedule} && !selected.over_peer_memory));
  }
  CHECK(plan_of(topology, on_gpu(broadcast, 4097)).rails != 0);
}

TEST_CASE("every schedule's segments fit a GPU's fixed memory") {
  using rondo::detail::gpu_segment_memory;
  for (const auto& [ranks, each] : {std::pair{2, 1}, {7, 3}, {12, 6}, {33, 16}, {100, 1}, {130, 10}, {512, 8}}) {
    comm_topology topology{hosts_of(ranks, each)};
    topology.gpu.islands = topology.hosts;
    for (const listed_algorithm& a : every_algorithm())
      for (const std::size_t partial_size : {1U, 4U})
        for (const int rank : {0, ranks / 2, ranks - 1}) {
          INFO(a.name() << " on " << ranks << " ranks, " << each << " to an island");
          if (partial_size != 1 && !traits_of(a.kind).reduces) continue;
          call_shape call = on_gpu(a.kind, 1 << 30);
          call.partial_size = partial_size;
          rondo::detail::coll_args args{.kind = a.kind, .count = call.count};
          args.fold.partial_size = partial_size;
          rondo::detail::plan_cache cache{topology, rank};
          const auto& mine = cache.get(call, args, {a.how, 1});
          const rondo::detail::segment_layout layout{args, mine.own, *mine.participants, *mine.sched};
          const std::size_t slice = layout.blocks * layout.block_elements;
          CHECK(gpu_segment_memory::holds(slice, rondo::detail::segment_steps::scratch_bytes(layout)));
          CHECK(slice <= gpu_segment_memory::inbox_slot_bytes(mine.participants->largest));
        }
  }
}

TEST_CASE("a call that skips the plan cache runs the stage that the selector would give it") {
  std::vector<comm_topology> topologies{cluster(1, 1), cluster(1, 2), cluster(1, 9), cluster(1, 300), cluster(2, 2),
                                        gpus(1, 4),    cluster(1, 2), cluster(1, 4), cluster(1, 4),   cluster(1, 24)};
  topologies[6].oversubscribed = true;
  topologies[7].forced.allreduce = algorithm::direct;
  topologies[8].tuning_rules = {{allreduce, algorithm::direct, 4, 1, 0, 100}};
  topologies[9].locality_groups.emplace(hosts_of(24, 8));
  for (const comm_topology& topology : topologies)
    for (const listed_algorithm& a : every_algorithm()) {
      const std::size_t limit = small_call_limit(a.kind, topology);
      if (limit == 0) continue;
      for (const auto& [count, element_size] :
           std::initializer_list<std::pair<std::size_t, std::size_t>>{{0, 1}, {limit - 1, 1}, {1, limit - 1}}) {
        INFO(a.name() << " of " << count << " times " << element_size << " bytes on " << topology.size() << " ranks");
        const plan selected = plan_of(topology, {.kind = a.kind, .count = count, .element_size = element_size});
        CHECK(kinds_of(selected) == kinds{small_call_stage(a.kind)});
      }
    }
  CHECK(small_call_limit(allreduce, cluster(1, 4)) == 615);
  CHECK(small_call_limit(broadcast, cluster(1, 4)) == 16'384);
}

TEST_CASE("a batch fuses longer buffers where a call costs more") {
  CHECK(select_fusion_limit(cluster(1, 1), call_source::host) == 0);
  CHECK(select_fusion_limit(cluster(1, 4), call_source::host) == 2048);
  CHECK(select_fusion_limit(cluster(2, 2), call_source::host) ==
        36'000);  // 9 us for a message, at 8 bytes a nanosecond, in and out
  CHECK(select_fusion_limit(gpus(2, 2), call_source::gpu) == 256 << 10);
  comm_topology distant = cluster(2, 2);
  distant.network.latency_ns = 1'000'000;
  CHECK(select_fusion_limit(distant, call_source::host) == 128 << 10);
}

TEST_CASE("the plan cache gives a rank only its own stages, also once it has overflowed") {
  const comm_topology topology{hosts_of(199, 2)};  // rank 198 is alone on its host
  const auto own_stages = [](rondo::detail::plan_cache& cache, int root) {
    return kinds_of(cache.get({.kind = broadcast, .count = 8}, {.root = root}, schedules_of(broadcast)).own);
  };
  rondo::detail::plan_cache leader{topology, 4};
  rondo::detail::plan_cache follower{topology, 5};
  rondo::detail::plan_cache alone{topology, 198};
  for (int turn = 0; turn < 2 * 199; ++turn) {
    const int root = turn % 199;
    const bool on_root_host = root == 4 || root == 5;
    CHECK(own_stages(leader, root) ==
          (on_root_host ? kinds{shm_broadcast, schedule} : kinds{schedule, shm_copy_from_leaders}));
    CHECK(own_stages(follower, root) == kinds{on_root_host ? shm_broadcast : shm_copy_from_leaders});
    CHECK(own_stages(alone, root) == kinds{schedule});
    // Only the root's host starts without a receive.
    const auto& first_round =
        leader.get({.kind = broadcast, .count = 8}, {.root = root}, schedules_of(broadcast)).sched->rounds.front();
    CHECK(first_round.receives.empty() == on_root_host);
  }
}

TEST_CASE("a plan is put in words, with one line for each stage") {
  CHECK(words_for(cluster(1, 4), {.kind = allreduce, .count = 8192}) ==
        "shared memory: two_shot among 4 ranks, in 1 segment of 8192 bytes\n");
  CHECK(words_for(gpus(1, 4), on_gpu(allreduce, 43'691)) ==
        "GPU kernel: two_shot among 4 ranks with 6 thread blocks each, in 6 segments of 2048 bytes a peer\n");
  comm_topology topology = gpus(2, 4);
  topology.forced.allreduce = algorithm::direct;
  CHECK(words_for(topology, on_gpu(allreduce, 64 << 20)) ==
        "peer memory: reduce to the leaders on each of 2 islands, in 16 segments of 4194304 bytes\n"
        "schedule: direct among 2 islands with 4 leaders each, in 16 segments of 4194304 bytes\n"
        "peer memory: copy from the leaders on each of 2 islands, in 16 segments of 4194304 bytes\n");
  CHECK(words_for(topology, {.kind = alltoall, .count = 100}) ==
        "schedule: direct among 8 ranks, in 1 segment of 100 bytes a rank\n");
}

}  // namespace test::selector
