# The tests of UCX and libfabric. Those labelled `fabrics` run the [all_transports] tests again, on each library and provider.
# Those that fork are also labelled `fabrics_apart`.

# A libfabric that demands all that any provider may, around the real one.
find_library(REAL_LIBFABRIC NAMES libfabric.so.1 fabric REQUIRED)
add_library(strict-fabric SHARED support/strict_fabric.cpp)
rondo_target_defaults(strict-fabric)
target_include_directories(strict-fabric PRIVATE ${RONDO_OFI_INCLUDE_DIR})
target_compile_definitions(strict-fabric PRIVATE REAL_LIBFABRIC="${REAL_LIBFABRIC}")
set_target_properties(strict-fabric PROPERTIES OUTPUT_NAME fabric SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY strict)

add_library(with-strict-fabric INTERFACE)
add_dependencies(with-strict-fabric strict-fabric)
target_compile_definitions(with-strict-fabric INTERFACE STRICT_LIBFABRIC="$<TARGET_FILE:strict-fabric>")

target_sources(job-tests PRIVATE transport/fabric/fabric_transport_test.cpp transport/fabric/network_selection_test.cpp
                                 transport/fabric/adapter_choice_test.cpp transport/ucx/connect_test.cpp)
target_include_directories(job-tests SYSTEM PRIVATE ${RONDO_UCX_INCLUDE_DIR} ${RONDO_OFI_INCLUDE_DIR})
target_link_libraries(job-tests PRIVATE with-strict-fabric)
foreach(program number-tests job-tests call-tests)
  target_link_libraries(${program} PRIVATE networks)
endforeach()

function(rondo_test_fabric name)
  set(run ${CMAKE_CURRENT_SOURCE_DIR}/support/isolated.sh env ${ARGN})
  foreach(program number-tests job-tests call-tests)
    set(test "${program} on ${name}")
    add_test(NAME "${test}" COMMAND ${run} $<TARGET_FILE:${program}> [all_transports]~[processes]~[hosts])
    add_test(NAME "${test}, apart" COMMAND ${run} $<TARGET_FILE:${program}> [all_transports][processes],[all_transports][hosts])
    set_tests_properties("${test}" PROPERTIES LABELS ${label} TIMEOUT 1200)
    set_tests_properties("${test}, apart" PROPERTIES LABELS "${label};${label}_apart" TIMEOUT 1200)
    set_tests_properties("${test}" "${test}, apart" PROPERTIES FAIL_REGULAR_EXPRESSION "No tests ran")
  endforeach()
endfunction()

function(rondo_test_libraries which tcp_provider)
  rondo_test_fabric("${which} UCX, sm" TEST_NETWORK=ucx UCX_TLS=sm ${ARGN})
  rondo_test_fabric("${which} UCX, tcp" TEST_NETWORK=ucx UCX_TLS=tcp ${ARGN})
  rondo_test_fabric("${which} libfabric, rxm" TEST_NETWORK=ofi FI_PROVIDER=tcp$<SEMICOLON>ofi_rxm
                    FI_OFI_RXM_MSG_RX_SIZE=128 ${ARGN})  # or each endpoint clears 100 MB
  rondo_test_fabric("${which} libfabric, ${tcp_provider}" TEST_NETWORK=ofi FI_PROVIDER=${tcp_provider} ${ARGN})
  rondo_test_fabric("${which} libfabric, shm" TEST_NETWORK=ofi FI_PROVIDER=shm TEST_AS_PROCESSES=1 ${ARGN})
endfunction()

set(label fabrics)
rondo_test_libraries("the system's" net)
rondo_test_fabric("the strict libfabric" TEST_NETWORK=ofi FI_PROVIDER=net LD_LIBRARY_PATH=$<TARGET_FILE_DIR:strict-fabric>)

set(RONDO_NEWER_LIBRARIES "" CACHE PATH "A folder with another UCX and a libfabric 2, to test too")
if(RONDO_NEWER_LIBRARIES)
  set(label newer_fabrics)
  # `net` has become `tcp`, and UCX passes over a bridge, which is the first host's interface.
  rondo_test_libraries("the newer" tcp LD_LIBRARY_PATH=${RONDO_NEWER_LIBRARIES} UCX_TCP_BRIDGE_ENABLE=y
                       UCX_WARN_UNUSED_ENV_VARS=n)
endif()
