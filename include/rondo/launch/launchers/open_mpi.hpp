// The mpirun of Open MPI 4 and 5. Its variables give the rank and size but no address, so that is broadcast through
// PMIx.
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

  // A job on one host can meet on loopback without PMIx. It does so if libpmix is missing, as in a container, or if
  // Open MPI 5 (which sets no ORTE variable) is loaded and not yet initialised: its MPI_Init must be the first to use
  // PMIx.
  const bool mpi_is_to_come = os::library::loaded("libmpi.so.40") && !read_variable("OMPI_MCA_orte_num_nodes");
  if (!job.one_host || (pmix_client::load() && (!mpi_is_to_come || pmix_client::running())))
    return join_through_pmix(std::move(job));
  job.launcher += ", on one host and without PMIx";
  return join_on_loopback(std::move(job),
                          require_variable("PMIX_NAMESPACE").value + variable_or_empty("PMIX_SERVER_URI2"));
}

}  // namespace rondo::detail::launchers
