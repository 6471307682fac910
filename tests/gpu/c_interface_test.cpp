// The C interface on GPU memory, through the module that it loads.
#include <rondo.h>

#include "support/gpu.hpp"
#include "support/joining.hpp"

namespace test {
namespace {

#if defined(__HIP__)
constexpr rondo_gpu this_vendor = RONDO_HIP;
#else
constexpr rondo_gpu this_vendor = RONDO_CUDA;
#endif

using c_handle = std::unique_ptr<rondo_communicator, decltype(&rondo_destroy)>;

void ok(rondo_status status, std::source_location where = std::source_location::current()) {
  expect(status == RONDO_OK, rondo_last_error(), where);
}

void fails(rondo_status status, rondo_status expected, std::string_view words) {
  expect(status == expected && std::string_view{rondo_last_error()}.find(words) != std::string_view::npos,
         rondo_last_error());
}

c_handle made_by(auto function, auto... arguments) {
  rondo_communicator* made = nullptr;
  ok(function(arguments..., &made));
  return {made, rondo_destroy};
}

std::string description_of(const rondo_communicator* world) {
  char* words = nullptr;
  ok(rondo_describe(world, &words));
  return std::unique_ptr<char, decltype(&rondo_text_destroy)>{words, rondo_text_destroy}.get();
}

using c_rank = std::function<void(rondo_communicator* world, int rank, gpu_place&)>;

void on_two_c_ranks(const c_rank& body) {
  char* id = nullptr;
  ok(rondo_job_make_id(nullptr, &id));
  const std::unique_ptr<char, decltype(&rondo_text_destroy)> owned_id{id, rondo_text_destroy};
  expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
    gpu_place place{local.rank() % rondo::device::gpu::count()};
    rondo_job* job = nullptr;
    ok(rondo_job_from_id(id, local.rank(), 2, &job));
    const std::unique_ptr<rondo_job, decltype(&rondo_job_destroy)> owned_job{job, rondo_job_destroy};
    body(made_by(rondo_join, job, nullptr).get(), local.rank(), place);
  }));
}

}  // namespace

TEST_CASE("C makes calls on GPU memory in every mode, between its calls on host memory", "[processes]") {
  on_two_c_ranks([](rondo_communicator* world, int rank, gpu_place& place) {
    expect(description_of(world).find("device:") == std::string::npos);
    const c_handle gpu = made_by(rondo_on_gpu, world, this_vendor, RONDO_CURRENT_DEVICE);
    const c_handle stream = made_by(rondo_on_stream, gpu.get(), place.stream());
    const auto data = place.filled(100'000, 1);
    const auto sum = [&](rondo_communicator* target, const rondo_mode& mode) {
      ok(rondo_allreduce(target, data.data(), data.data(), data.size(), RONDO_INT32, RONDO_SUM, &mode));
    };
    sum(gpu.get(), {});
    expect(description_of(world).find("over peer memory") != std::string::npos);

    // Only one rank's call on the host is still queued when the next kernel gets its signature.
    int on_host = 1;
    std::array<rondo_request*, 2> requests{};
    const rondo_mode first{0, rank == 0 ? requests.data() : nullptr, nullptr};
    ok(rondo_allreduce(world, &on_host, &on_host, 1, RONDO_INT32, RONDO_SUM, &first));
    sum(stream.get(), {});
    sum(gpu.get(), {0, &requests[1], nullptr});
    ok(rondo_request_wait(requests[1]));
    for (rondo_request* const each : requests) rondo_request_destroy(each);

    rondo_batch* batch = nullptr;
    ok(rondo_batch_create(stream.get(), 0, 0, &batch));
    sum(stream.get(), {0, nullptr, batch});
    ok(rondo_batch_run(batch, nullptr));
    rondo_batch_destroy(batch);
    ok(rondo_sendrecv(stream.get(), data.data(), 9, 1 - rank, data.data(), 9, 1 - rank, RONDO_INT32, 0, nullptr));
    ok(rondo_synchronize(stream.get()));
    expect(place.holds(data, 16) && on_host == 2);

    rondo_memory* memory = nullptr;
    ok(rondo_allocate(gpu.get(), 400, &memory));
    expect(place.holds(std::span{static_cast<int*>(rondo_memory_data(memory)), 100}, 0));
    rondo_memory_destroy(memory);
    fails(rondo_broadcast(gpu.get(), &on_host, 1, RONDO_INT32, 0, nullptr), RONDO_INVALID_ARGUMENT,
          "is in host memory");
    const rondo_mode async{0, requests.data(), nullptr};
    fails(rondo_barrier(stream.get(), &async), RONDO_INVALID_ARGUMENT, "has no request");
    ok(rondo_close(world));
  });
}

TEST_CASE("what C splits or shrinks from a view takes GPU memory too", "[processes]") {
  on_two_c_ranks([](rondo_communicator* world, int /*rank*/, gpu_place& place) {
    const c_handle gpu = made_by(rondo_on_gpu, world, this_vendor, RONDO_CURRENT_DEVICE);
    const c_handle stream = made_by(rondo_on_stream, gpu.get(), place.stream());
    const auto data = place.filled(5, 1);
    const c_handle part = made_by(rondo_split, stream.get(), 0, 0);
    ok(rondo_allreduce(part.get(), data.data(), data.data(), 5, RONDO_INT32, RONDO_SUM, nullptr));
    ok(rondo_synchronize(part.get()));
    ok(rondo_close(part.get()));
    const c_handle survivors = made_by(rondo_shrink, gpu.get());
    ok(rondo_allreduce(survivors.get(), data.data(), data.data(), 5, RONDO_INT32, RONDO_SUM, nullptr));
    expect(place.holds(data, 4));
  });
}

TEST_CASE("a job that C has used on GPUs grows, and its newcomer makes a view too", "[processes]") {
  expect_all(run_growing(as::processes, 1, 1, {}, [](const rondo::job& /*job*/, const auto& options, int number) {
    gpu_place place{number % rondo::device::gpu::count()};
    rondo_options* settings = nullptr;
    ok(rondo_options_create(&settings));
    const std::unique_ptr<rondo_options, decltype(&rondo_options_destroy)> owned{settings, rondo_options_destroy};
    ok(rondo_options_set_text(settings, "interface", "lo"));
    ok(rondo_options_set_text(settings, "ticket_file", options.ticket_file->c_str()));
    rondo_job* job = nullptr;
    ok(number == 0 ? rondo_job_at("localhost:1", 0, 1, &job) : rondo_job_into(options.ticket_file->c_str(), &job));
    const std::unique_ptr<rondo_job, decltype(&rondo_job_destroy)> owned_job{job, rondo_job_destroy};
    const c_handle world = made_by(rondo_join, job, settings);
    const c_handle gpu = made_by(rondo_on_gpu, world.get(), this_vendor, RONDO_CURRENT_DEVICE);
    const auto data = place.filled(5, number + 1);
    c_handle larger{nullptr, rondo_destroy};
    if (number == 0) {
      ok(rondo_allreduce(gpu.get(), data.data(), data.data(), 5, RONDO_INT32, RONDO_SUM, nullptr));
      char* ticket = nullptr;
      ok(rondo_open(gpu.get(), &ticket));
      rondo_text_destroy(ticket);
      wait_until([&] { return (larger = made_by(rondo_grow, gpu.get())) != nullptr; });
    }
    ok(rondo_allreduce((larger ? larger : gpu).get(), data.data(), data.data(), 5, RONDO_INT32, RONDO_SUM, nullptr));
    expect(place.holds(data, 3));
  }));
}

TEST_CASE("a message of GPU memory from C may come before the first collective, or cross it", "[processes]") {
  on_two_c_ranks([](rondo_communicator* world, int rank, gpu_place& place) {
    const c_handle gpu = made_by(rondo_on_gpu, world, this_vendor, RONDO_CURRENT_DEVICE);
    const std::array notes{place.filled(5, rank), place.filled(5, rank), place.filled(5, rank)};
    const auto pass = [&](std::span<int> note) {
      ok(rank == 1 ? rondo_send(gpu.get(), note.data(), 5, RONDO_INT32, 0, 0, nullptr)
                   : rondo_recv(gpu.get(), note.data(), 5, RONDO_INT32, 1, 0, nullptr));
    };
    pass(notes[0]);
    if (rank == 1) pass(notes[1]);
    ok(rondo_barrier(gpu.get(), nullptr));
    if (rank == 0) pass(notes[1]);
    pass(notes[2]);
    for (const std::span<int> note : notes) expect(place.holds(note, 1));
  });
}

TEST_CASE("a message of host memory does not overtake an earlier one of GPU memory", "[processes]") {
  on_two_c_ranks([](rondo_communicator* world, int rank, gpu_place& place) {
    const c_handle gpu = made_by(rondo_on_gpu, world, this_vendor, RONDO_CURRENT_DEVICE);
    constexpr std::size_t count = 100'000;
    const auto first = place.filled(count, rank * 7);
    std::vector second(count, rank * 8);
    if (rank == 1) {
      rondo_request* request = nullptr;
      const rondo_mode async{0, &request, nullptr};
      ok(rondo_send(gpu.get(), first.data(), count, RONDO_INT32, 0, 0, &async));
      ok(rondo_send(world, second.data(), count, RONDO_INT32, 0, 0, nullptr));
      ok(rondo_request_wait(request));
      rondo_request_destroy(request);
    } else {
      ok(rondo_recv(gpu.get(), first.data(), count, RONDO_INT32, 1, 0, nullptr));
      ok(rondo_recv(world, second.data(), count, RONDO_INT32, 1, 0, nullptr));
    }
    expect(place.holds(first, 7) && second == std::vector(count, 8));
  });
}

TEST_CASE("a call from C on GPU memory does not match one on host memory", "[processes]") {
  for (const bool connected : {false, true})
    on_two_c_ranks([&](rondo_communicator* world, int rank, gpu_place& /*place*/) {
      const c_handle gpu = made_by(rondo_on_gpu, world, this_vendor, RONDO_CURRENT_DEVICE);
      if (connected) ok(rondo_barrier(gpu.get(), nullptr));
      fails(rondo_barrier(rank == 0 ? gpu.get() : world, nullptr), RONDO_MISMATCH,
            connected ? "barrier on the GPU" : "first call on GPU memory");
    });
}

}  // namespace test
