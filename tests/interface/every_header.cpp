// every_name.cpp on the header-only library, with the public names of the headers that need another library.
#include <rondo/dynamic.hpp>
#include <rondo/gpu.hpp>
#include <rondo/gpu_module.hpp>
#include <rondo/hwloc.hpp>
#include <rondo/job.hpp>
#include <rondo/mpi.hpp>
#include <rondo/ofi.hpp>
#include <rondo/rondo.hpp>
#include <rondo/ucx.hpp>

#include "every_name.cpp"

namespace released {

void join_from_mpi() { are<rondo::job>({rondo::job_from_mpi(MPI_COMM_WORLD)}); }

void use_a_module(std::span<float> on_gpu, rondo::device::loaded_gpu::stream stream) {
  are<const rondo::gpu_module*>({rondo::gpu_module::of<rondo::device::gpu>(), rondo::gpu_module::loaded()});
  are<const char*>({rondo::gpu_module::load("librondo-cuda.so").vendor()});
  const rondo::communicator world = rondo::gpu_view::join(rondo::job::detect(), {});
  const rondo::gpu_view view{world, 0};
  view.within().on(stream).allreduce(rondo::dynamic::span{on_gpu.data(), 1, rondo::dynamic::type::float32});
  view.synchronize(stream);
  are<std::size_t>({view.allocate(1).size()});
}

void use_the_machine() {
  using level = rondo::machine_level;
  const rondo::machine here;
  for (const level each : {level::hardware_thread, level::core, level::l3, level::numa_node, level::package}) {
    const rondo::locality near = here.locate(here.parts(each).at(0));
    are<int>({near.package, near.numa_node, near.l3});
  }
}

void wrap_the_networks(transport::context& job, transport::transfer& item) {
  wrap<transport::ucx>(job, item);
  wrap<transport::hybrid<transport::ofi>>(job, item);
}

}  // namespace released
