// A program written against the release, with every public name that <rondo/api.hpp> and <rondo/gpu_api.hpp> have. It
// is linked to rondo::compiled, which shows a missing entry point, and is never run. Add to it, and change nothing: if
// a line stops compiling, so does a user's program.
#include <rondo/api.hpp>
#include <rondo/gpu_api.hpp>

namespace released {

using namespace std::chrono_literals;
namespace dynamic = rondo::dynamic;
namespace transport = rondo::transport;
using std::uint64_t;

// Each argument must convert to T.
template <class T>
void are(std::initializer_list<T> /*values*/) {}

struct their_half {
  std::uint16_t bits;
};

}  // namespace released

template <>
struct rondo::element_traits<released::their_half> {
  using type = rondo::float16;
};

namespace released {

void make_every_call(auto&& mode, auto take) {
  std::vector<float> in;
  std::vector<float> out;
  const std::vector<int> counts;
  take([&] { return mode.barrier(std::source_location::current()); });
  take([&] { return mode.broadcast(out, 0); });
  take([&] { return mode.allreduce(out); });
  take([&] { return mode.allreduce(in, out, rondo::avg); });
  take([&] { return mode.reduce(in, out, 0, rondo::sum); });
  take([&] { return mode.scan(in, out, rondo::sum); });
  take([&] { return mode.exscan(in, out, rondo::sum); });
  take([&] { return mode.reduce_scatter(in, out, rondo::sum); });
  take([&] { return mode.allgather(in, out); });
  take([&] { return mode.gather(in, out, 0); });
  take([&] { return mode.scatter(in, out, 0); });
  take([&] { return mode.alltoall(in, out); });
  take([&] { return mode.reduce_scatterv(in, out, counts, rondo::sum); });
  take([&] { return mode.allgatherv(in, out, counts); });
  take([&] { return mode.gatherv(in, out, counts, 0); });
  take([&] { return mode.scatterv(in, out, counts, 0); });
  take([&] { return mode.alltoallv(in, counts, out, counts); });
  take([&] { return mode.send(in, rondo::no_rank, 7); });
  take([&] { return mode.recv(out, 0, 7); });
  take([&] { return mode.sendrecv(in, 1, out, 0, 7); });
}

void use_the_modes(rondo::communicator& world, rondo::gpu_communicator& gpus) {
  using cpu = rondo::device::cpu;
  using gpu = rondo::device::gpu;
  const auto block = [](auto call) { call(); };
  const auto wait = [](auto call) {
    const rondo::request pending = call();
    if (!pending.test()) pending.wait();
  };
  make_every_call(world, block);
  rondo::timed_calls<cpu> timed = world.within(rondo::forever);
  make_every_call(timed, block);
  rondo::async_calls<cpu> later = world.async([](const std::exception_ptr& /*failure*/) {});
  make_every_call(later, wait);
  rondo::basic_batch<cpu, void> batch = world.batch();
  make_every_call(batch, block);
  batch.run();
  timed.batch().run();
  rondo::planned_calls<cpu> planned = world.plan();
  make_every_call(planned, [](auto call) { are<std::string>({call()}); });
  rondo::basic_batch<cpu, rondo::request> queued = timed.async().batch();
  std::vector<decltype(queued)> buckets;
  buckets.push_back(std::move(queued));
  buckets[0].run().wait();

  const gpu::stream stream{};
  const rondo::stream_calls<gpu> ordered = gpus.on(stream);
  ordered.barrier();
  gpus.within(1.5s).on(stream).batch().run();
  gpus.synchronize(stream);
  const std::vector<std::span<float>> inputs;
  if (gpu::count() > 0) rondo::fold_on(stream, inputs, inputs[0], rondo::sum);
}

void use_a_communicator(rondo::communicator& world) {
  are<int>({world.rank(), world.size(), world.local_rank(), world.local_size(), world.broadcast(7, 0)});
  are<std::string>({world.describe(), world.locality().nic, world.locality().gpu});
  const rondo::statistics totals = world.stats();
  are<uint64_t>({totals.calls, totals.messages, totals.bytes, world.last_call(), world.last_common_call()});
  are<rondo::duration>({totals.waiting});
  are<std::vector<int>>({world.previous_ranks()});

  rondo::shared_array<float> array = world.allocate<float>(8);
  static_assert(rondo::buffer<decltype(array)>);
  are<decltype(array)::value_type*>({array.data(), array.begin(), array.end(), &array[array.size() - 1]});

  const rondo::allocator<float> local{rondo::allocator<int>{}};
  static_assert(std::conjunction_v<decltype(local)::propagate_on_container_move_assignment,
                                   decltype(local)::propagate_on_container_swap>);
  local.deallocate(local.allocate(8), 8);
  for (void* const memory : {rondo::shared_malloc(8), rondo::shared_calloc(8)}) {
    are<std::size_t>({rondo::shared_size(memory)});
    rondo::shared_free(memory);
  }
  for (const rondo::codec how : {rondo::codec::none, rondo::codec::bfloat16, rondo::codec::int8})
    world.compressed(how).allreduce(array);

  if (const rondo::communicator part = world.split(rondo::no_color, 0)) world = world.shrink();
  const rondo::subgroup_options given{.tag = "pair", .labels = {4, 5}, .timeout = rondo::forever};
  rondo::received got;
  world.subgroup({0, 1}, given).recv_up_to(array, got, rondo::any_rank);
  are<uint64_t>({got.count, static_cast<uint64_t>(got.source)});
  try {
    world.check();
    if (world.are_all_ready(rondo::duration{1e-5})) world.leave_unhandled("a call");
    world.close();
    if (array.empty()) world.refuse("a complaint");
  } catch (const rondo::error& problem) {
    using rondo::errc;
    are<errc>({problem.code(), errc::invalid_argument, errc::mismatch, errc::peer_lost, errc::unreachable,
               errc::timeout, errc::aborted, errc::bootstrap, errc::transport, errc::device});
    are<std::string_view>({problem.what(), problem.message(), rondo::to_string(problem.code()), rondo::version});
    world.abort("a reason");
    throw rondo::error{problem.code(), "a message", problem.ranks()};
  }
}

void use_irregular_calls(const rondo::communicator& world, rondo::transport::hybrid<rondo::transport::tcp>& both) {
  std::vector<int> data;
  const rondo::received found = world.try_probe().value_or(world.probe(rondo::any_rank, rondo::any_tag));
  are<uint64_t>({found.bytes, static_cast<uint64_t>(found.tag)});
  const rondo::resize_to_fit resized{data};
  world.recv(resized, 0);
  const rondo::strided column{resized.container.data(), rondo::axis{2, 8}, {2, 2}};
  are<int64_t>({*column.first, column.axes[0].stride, static_cast<int64_t>(column.axes[0].count)});
  const rondo::displaced layout{data, data};
  world.allgatherv(layout.counts, column, rondo::displaced{layout.counts, layout.displacements});
  world.allreduce(data, rondo::dynamic::user_op{});
  rondo::prepared_batch<rondo::request> prepared = world.async().batch().prepare();
  std::array pending{prepared.run()};
  are<bool>({pending[0].cancel(), rondo::wait_any(pending).has_value()});
  std::ignore = rondo::job::from_broadcast(0, 1, [](std::string_view text) { return std::string{text}; });
  const rondo::transport::message_filter wanted{.peer = 0, .communicator = 0, .tag = 0};
  rondo::transport::transfer item;
  are<bool>({wanted.accepts({}), both.supports_probes() && both.withdraw(item)});
}

void use_numbers(rondo::communicator& world) {
  are<unsigned>({world.allreduce(1U, rondo::sum_t{}), world.allreduce(1U, rondo::prod), world.allreduce(1U, rondo::min),
                 world.allreduce(1U, rondo::max), world.allreduce(1U, rondo::bit_and),
                 world.allreduce(1U, rondo::bit_or), world.allreduce(1U, rondo::bit_xor),
                 world.allreduce(1U, std::plus{}), rondo::wire_version});
  std::vector<std::vector<their_half>> halves;
  rondo::fold(halves, halves[0], rondo::sum);
  are<float>({rondo::float16{1}, rondo::bfloat16{1}, rondo::float8_e4m3{1}, rondo::float8_e5m2{1},
              rondo::fold(std::array{1.0F})});

  using dynamic::op;
  using dynamic::type;
  are<type>({type::int8, type::int16, type::int32, type::int64, type::uint8, type::uint16, type::uint32, type::uint64,
             type::float16, type::bfloat16, type::float32, type::float64, type::complex64, type::complex128,
             type::float8_e4m3, type::float8_e5m2, type::opaque, dynamic::type_of<float>});
  are<op>({op::sum, op::prod, op::min, op::max, op::avg, op::bit_and, op::bit_or, op::bit_xor, op::custom});
  const dynamic::basic_span<void> out{nullptr, 0, type::int8};
  are<uint64_t>({out.count, out.element_size, dynamic::size_of(out.type)});
  are<dynamic::const_span>({out});
  world.allgather(dynamic::const_span{out.data, 0, 12}, dynamic::span{nullptr, 0, 12});
}

void use_parts(rondo::communicator& world, rondo::gpu_communicator& gpus) {
  std::vector<rondo::accumulator<float>::value_type> data;
  rondo::accumulator<float> mine{0, 16};
  mine.add(data);
  are<uint64_t>({mine.first(), mine.total(), mine.added()});
  world.allreduce(mine, data, rondo::avg);
  world.async().allreduce(mine, data).wait();
  mine.reset();
  mine.reset(4, data.size());
  are<float>({world.sum(data, 0, data.size()), world.within(1s).dot(data, data, 0, data.size())});

  const rondo::device::gpu::stream stream{};
  rondo::gpu_accumulator<float> on_gpu{0, 16};
  on_gpu.add(data, stream);
  gpus.on(stream).allreduce(on_gpu, data);
  are<std::size_t>({dynamic::accumulator{0, 16}.added()});
}

void grow(rondo::communicator& world) {
  const std::string ticket = world.open();
  if (rondo::communicator larger = world.grow()) world = std::move(larger);
  rondo::communicator newcomer{rondo::job::into(ticket), {.ticket_file = "ticket"}};
  std::vector<float> weights;
  rondo::state state{newcomer, weights};
  state.commit_every = 2;
  state.on_change = [&] { are<std::string>({state.ticket()}); };
  state.run(state.step + 1, [](uint64_t /*step*/) {});
}

void join(const std::stop_token& stop) {
  using rondo::job;
  using rondo::log_level;
  const rondo::options chosen{.transport = "",
                              .algorithm = "",
                              .interface = "",
                              .ports = "",
                              .advertise = "",
                              .secret = "",
                              .timeout = 5min,
                              .liveness = rondo::forever,
                              .log = "",
                              .trace = "",
                              .tuning = "",
                              .stream_hold = 5s,
                              .job_name = "",
                              .security = "",
                              .device = 0,
                              .stop = stop,
                              .on_log = [](log_level /*level*/, std::string_view /*line*/) {},
                              .on_idle = [] {},
                              .use_environment = false,
                              .on_unhandled = [](const rondo::error& /*failure*/) {}};
  std::ignore = rondo::prepare_to_exit(0);
  std::ignore = rondo::parse_duration("5m");
  std::ignore = rondo::request{}.ended();
  are<log_level>({log_level::off, log_level::warning, log_level::info});
  are<job>({job::detect(), job::at("node0:29400", 0, 2), job::from_id(job::make_id(chosen), 0, 2),
            job::from_allgather(0, 2, [](std::string_view) { return std::vector<std::string>{}; }),
            job::from_store(
                0, 2, [](const std::string&, const std::string&) {},
                [](const std::string&) { return std::optional<std::string>{}; })});
  are<int>({rondo::spawn(2, [&](const job& own) { rondo::communicator{own, chosen}.close(); }),
            rondo::spawn_threads(2, [](const job& own) { return own.size() - own.rank(); })});
  rondo::communicator{}.close();
  rondo::basic_communicator<transport::hybrid<transport::tcp>, rondo::device::cpu>{chosen}.close();
}

// A user's transport may wrap one of the library's.
template <rondo::transport_policy Inner>
void wrap(transport::context& job, transport::transfer& item) {
  Inner inner{job};
  inner.send(item);
  inner.receive(item);
  if (inner.progress()) inner.cancel(item.label.communicator);
  inner.drain();
  are<bool>({inner.delivered(), Inner::name().empty()});
}

void ask_the_built_in_transports(const transport::transfer& item, transport::shm& shm, transport::tcp& tcp) {
  are<std::optional<uint64_t>>({shm.takes_device_memory(item), tcp.takes_device_memory(item), tcp.costs().latency_ns});
  are<bool>({tcp.shares_memory(), tcp.peek({}).has_value()});
}

void write_a_transport(transport::context& job, transport::transfer& item, transport::automatic& inner) {
  wrap<transport::automatic>(job, item);
  wrap<transport::shm>(job, item);
  wrap<transport::tcp>(job, item);
  wrap<transport::hybrid<transport::tcp>>(job, item);
  std::vector<pollfd> descriptors;
  const transport::link_costs link = inner.costs();
  are<uint64_t>({link.connection_ns, link.max_connections});
  const transport::envelope& label = item.label;
  const transport::residence where = item.where;
  are<bool>({inner.watch(descriptors), inner.shares_memory(), job.same_host(job.rank(), job.size() - 1),
             label.same_queue(label), where.on_host()});
  are<uint64_t>({link.latency_ns, link.message_ns, link.megabytes_per_second, link.full_message_bytes, label.tag,
                 label.call, label.signature, label.bytes, item.steps, where.device,
                 inner.takes_device_memory(item).value_or(0)});
  using memory = transport::residence::memory;
  using status = transport::transfer::status;
  are<memory>({where.in, memory::host, memory::cuda, memory::hip});
  are<status>({item.state, status::pending, status::done, status::refused, status::lost});
  are<std::byte*>({item.data});
  job.remark(job.allgather("mine").at(static_cast<std::size_t>(item.peer)));
  item.lose(item.cause);
}

}  // namespace released

int main() {}
