# What `cpack` makes: a tarball and a .deb of the headers and the tools. The interposer stays out, since it fits only
# the MPI library that it was built for.

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME rondo-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The rondo project")
set(CPACK_PACKAGE_DESCRIPTION "Allreduce, broadcast and the other collectives for C++20 and C, with a launcher and benchmarks.")
set(CPACK_STRIP_FILES ON)

set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} rondo library / ${PROJECT_BINARY_DIR} rondo tools /)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)  # and runs ldconfig
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libssl3)  # for jobs on several hosts
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libhwloc-dev, libucx-dev, libfabric-dev")

include(CPack)
