# The programs that suite.sh runs in a guest. ctest does not know them, since they cannot run here.

rondo_program(verbs-tests EXCLUDE_FROM_ALL verbs_test.cpp numa_test.cpp rxm_test.cpp ../support/command.cpp)
target_link_libraries(verbs-tests PRIVATE test-support networks locality with-strict-fabric)
target_precompile_headers(verbs-tests REUSE_FROM test-support)
target_compile_definitions(verbs-tests PRIVATE PROGRAM_DIRECTORY="$<TARGET_FILE_DIR:rondo-run>")
target_link_options(verbs-tests PRIVATE LINKER:--export-dynamic-symbol=ibv_create_srq)
add_dependencies(verbs-tests rondo-run rondo-bench)

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(open_mpi QUIET IMPORTED_TARGET ompi-c)
endif()
if(TARGET PkgConfig::open_mpi)
  rondo_program(verbs-beside-mpi EXCLUDE_FROM_ALL verbs_beside_mpi.cpp)
  target_include_directories(verbs-beside-mpi PRIVATE ..)
  target_compile_definitions(verbs-beside-mpi PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(verbs-beside-mpi PRIVATE rondo::compiled networks PkgConfig::open_mpi)
endif()
