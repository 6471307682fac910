// Open MPI's mpirun, 4 and 5. Its variables give no address, so that goes through PMIx.
#pragma once

#include <rondo/launch/launchers/pmix.hpp>

namespace rondo::detail::launchers {

[[gnu::cold]] inline job_description open_mpi() {
  job_description job = require_rank_and_size("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                              "OMPI_COMM_WORLD_LOCAL_SIZE");
  if (job.size == 1) return job;
  if (!job.one_host && !pmix_client::load())
    fail(errc::bootstrap,
         "ranks on several hosts find each other through libpmix.so.2, which cannot be loaded\nInstall it (Debian: "
         "libpmix2), also in a container, or set RONDO_RANK, RONDO_SIZE and RONDO_RENDEZVOUS in a wrapper.");

  // One host can do without. A container may lack the library, and Open MPI 5's MPI_Init must be the first to use it.
  const bool mpi_is_to_come = os::library::loaded("libmpi.so.40") && !read_variable("OMPI_MCA_orte_num_nodes");
  if (!job.one_host || (pmix_client::load() && (!mpi_is_to_come || pmix_client::running())))
    return join_through_pmix(std::move(job));
  job.launcher += ", on one host and without PMIx";
  return join_on_loopback(std::move(job),
                          require_variable("PMIX_NAMESPACE").value + variable_or_empty("PMIX_SERVER_URI2"));
}

}  // namespace rondo::detail::launchers
