find_package(Catch2 REQUIRED)
find_package(nlohmann_json 3 QUIET)
include(Catch)

# This comes before the precompiled header, whose file extension CMake takes from the compiler that it enabled last.
if(TARGET rondo-c)
  enable_language(C)
endif()

add_subdirectory(support)

function(rondo_use_emulator target)
  target_include_directories(${target} BEFORE PRIVATE emulator ../cmake/objects)
  target_link_libraries(${target} PRIVATE emulator)
endfunction()

# A test's tag becomes its label: [processes] forks, [hosts] needs network namespaces, [footprint] looks at memory,
# descriptors or libc's code, all of which a sanitizer changes, and [exhaustive] takes minutes.
function(rondo_test_program name label)
  cmake_parse_arguments(given "" "" "TAGS;SOURCES" ${ARGN})
  rondo_program(${name} ${given_SOURCES})
  target_link_libraries(${name} PRIVATE test-support)
  target_precompile_headers(${name} REUSE_FROM test-support)
  # Each call leaves out what the earlier ones took, and the last takes the rest, so every test is registered once.
  # Catch2 2 ends with status 0 if no test has the name that it was given.
  set(properties TIMEOUT 1200 FAIL_REGULAR_EXPRESSION "No tests ran")
  foreach(tag ${given_TAGS})
    string(COMPARE EQUAL ${tag} footprint alone)  # hundreds of ranks, or gigabytes
    catch_discover_tests(${name} TEST_SPEC "[${tag}]${not_taken}" PROPERTIES LABELS ${tag} RUN_SERIAL ${alone} ${properties})
    string(APPEND not_taken "~[${tag}]")
  endforeach()
  catch_discover_tests(${name} TEST_SPEC "${not_taken}" PROPERTIES LABELS ${label} ${properties})
endfunction()

rondo_test_program(number-tests numbers TAGS processes hosts SOURCES
  core/float16_test.cpp
  device/codecs_test.cpp
  device/kernels_test.cpp
  api/accumulator_test.cpp
  api/array_sum_test.cpp
  api/dynamic_test.cpp
  engine/conformance_test.cpp
  engine/numbers_test.cpp
  api/fold_test.cpp)

rondo_test_program(job-tests jobs TAGS processes hosts footprint SOURCES
  api/communicator_test.cpp
  control/agreement/agreement_test.cpp
  control/departure_table_test.cpp
  control/flood_scope_test.cpp
  control/idle_work_test.cpp
  control/health/death_test.cpp
  control/health/deadline_test.cpp
  control/health/mismatch_test.cpp
  control/health/straggler_test.cpp
  control/health/suspicion_test.cpp
  control/agreement/shrink_test.cpp
  config/settings_test.cpp
  config/tuning_test.cpp
  config/wait_deadline_test.cpp
  engine/shm/allocate_test.cpp
  engine/shm/large_host_test.cpp
  engine/sizes_test.cpp
  os/process_footprint_test.cpp
  launch/addresses_test.cpp
  launch/containers_test.cpp
  launch/detect_test.cpp
  launch/identity_test.cpp
  launch/job_test.cpp
  launch/platforms_test.cpp
  launch/spawn_test.cpp
  launch/parse_test.cpp
  launch/pmi_test.cpp
  launch/relay_test.cpp
  transport/cancel_test.cpp
  transport/match_queue_test.cpp
  transport/policy_test.cpp
  transport/protocol/protocol_test.cpp
  transport/tcp/paths_test.cpp
  transport/tcp/resume_test.cpp
  wire/connect/handshake_test.cpp
  wire/connect/listeners_test.cpp
  wire/security/credentials_test.cpp
  wire/security/encryption_test.cpp
  wire/stream/resumable_stream_test.cpp
  wire/wire_test.cpp)

if(TARGET nlohmann_json::nlohmann_json)
  target_sources(job-tests PRIVATE trace/timeline_test.cpp)
  target_link_libraries(job-tests PRIVATE nlohmann_json::nlohmann_json)
endif()

rondo_test_program(call-tests calls TAGS processes hosts footprint exhaustive SOURCES
  api/allocator_test.cpp
  api/calls_test.cpp
  api/compressed_test.cpp
  api/layouts_test.cpp
  api/value_calls_test.cpp
  api/state_test.cpp
  chaos/chaos_test.cpp
  chaos/growth_test.cpp
  core/fingerprint_test.cpp
  engine/async/async_test.cpp
  engine/async/batch_test.cpp
  engine/async/wait_any_test.cpp
  engine/p2p/messages_test.cpp
  engine/p2p/probe_test.cpp
  engine/p2p/recv_up_to_test.cpp
  engine/comm/grow_test.cpp
  engine/comm/split_test.cpp
  engine/comm/subgroup_test.cpp
  engine/plan/resource_use_test.cpp
  engine/plan/selector_test.cpp
  engine/job/unhandled_errors_test.cpp
  os/exit_test.cpp
  os/fork_safety_test.cpp
  schedule/cost_model_test.cpp
  schedule/parts_allreduce_test.cpp
  schedule/schedule_test.cpp)

find_package(Eigen3 3.4 QUIET NO_MODULE)
if(TARGET Eigen3::Eigen)
  target_sources(call-tests PRIVATE api/eigen_test.cpp)
  target_link_libraries(call-tests PRIVATE Eigen3::Eigen)
endif()

add_library(plugin MODULE support/plugin.cpp)
rondo_target_defaults(plugin)
target_link_libraries(plugin PRIVATE rondo::compiled)
# It exports none of rondo's symbols, so it shares nothing with the program's copy. glibc would also refuse to unload it
# if it exported one of GCC's "unique" symbols.
set_target_properties(plugin PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(plugin PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
target_link_options(plugin PRIVATE LINKER:--exclude-libs,ALL)
add_dependencies(call-tests plugin)
target_compile_definitions(call-tests PRIVATE PLUGIN="$<TARGET_FILE:plugin>")

if(TARGET rondo::hwloc)
  target_sources(call-tests PRIVATE hwloc_test.cpp)
  target_include_directories(call-tests SYSTEM PRIVATE ${RONDO_HWLOC_INCLUDE_DIR})
  target_compile_definitions(call-tests PRIVATE TOPOLOGIES="${CMAKE_CURRENT_SOURCE_DIR}/topologies")
endif()

if(TARGET rondo::ucx AND TARGET rondo::ofi AND RONDO_BUILD_TOOLS)
  include(fabrics.cmake)
  add_subdirectory(verbs)
endif()

add_subdirectory(integration/launchers)

if(TARGET rondo-c)
  include(embeddings.cmake)
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_subdirectory(fuzz)
endif()

# [wide] tests are left out under a sanitizer, where the emulator gives each of a GPU's threads one of the system's.
find_package(Boost CONFIG QUIET COMPONENTS context)
if(TARGET Boost::context AND NOT CMAKE_CROSSCOMPILING)
  # It is shared, so that a test and the C library's module see one GPU.
  add_library(emulator SHARED emulator/capture.cpp emulator/devices.cpp emulator/execution.cpp emulator/memory.cpp
                              emulator/streams.cpp)
  rondo_target_defaults(emulator)
  target_compile_options(emulator PRIVATE -ftls-model=initial-exec -fno-semantic-interposition)
  target_link_libraries(emulator PRIVATE Boost::context)

  add_library(emulated-kernels OBJECT ../cmake/objects/gpu_kernels.cpp)
  set_target_properties(emulated-kernels PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  rondo_target_defaults(emulated-kernels)
  rondo_use_emulator(emulated-kernels)

  # A test has one label, so [wide_hosts] stands for both. The ranks of [thread_hosts] are threads, or few.
  rondo_test_program(gpu-tests gpu TAGS thread_hosts wide_hosts hosts wide processes
                     SOURCES gpu/on_any_gpu.cpp gpu/emulated_test.cpp gpu/hazards_test.cpp
                             gpu/peer_access_test.cpp gpu/runtime_test.cpp)
  rondo_use_emulator(gpu-tests)
  target_link_libraries(gpu-tests PRIVATE emulated-kernels)
  if(TARGET strict-fabric)
    target_sources(gpu-tests PRIVATE gpu/gpu_direct_test.cpp)
    target_link_libraries(gpu-tests PRIVATE networks with-strict-fabric)
  endif()

  if(TARGET rondo-c-objects)
    rondo_gpu_module(emulated-module cuda)
    target_sources(emulated-module PRIVATE emulator/for_python.cpp)
    rondo_target_defaults(emulated-module)
    rondo_use_emulator(emulated-module)
    target_link_libraries(emulated-module PRIVATE emulated-kernels)
    set_target_properties(emulated-module PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin CXX_VISIBILITY_PRESET hidden)
    target_sources(gpu-tests PRIVATE gpu/c_interface_test.cpp)
    target_link_libraries(gpu-tests PRIVATE rondo-c-objects)
    add_dependencies(gpu-tests emulated-module)
  endif()

  rondo_program(link-bytes EXCLUDE_FROM_ALL gpu/link_bytes.cpp)
  rondo_use_emulator(link-bytes)
  target_link_libraries(link-bytes PRIVATE test-support)

  rondo_program(every-name EXCLUDE_FROM_ALL interface/every_name.cpp)
  rondo_use_emulator(every-name)

  if(TARGET sweep)
    rondo_program(emulated-bench EXCLUDE_FROM_ALL ../bench/sweep/gpu.cpp)
    rondo_program(emulated-fold-bench EXCLUDE_FROM_ALL ../bench/gpu_fold.cpp)
    target_link_libraries(emulated-bench PRIVATE sweep locality emulated-kernels)
    target_link_libraries(emulated-fold-bench PRIVATE rondo-cli)
    rondo_use_emulator(emulated-bench)
    rondo_use_emulator(emulated-fold-bench)
  endif()
elseif(NOT CMAKE_CROSSCOMPILING)
  message(WARNING "Leaving out the emulated GPU, which needs Boost.Context (Debian: libboost-context-dev)")
endif()

if(TARGET rondo-bench)
  rondo_test_program(tool-tests tools TAGS examples SOURCES
    support/command.cpp
    tools/bench_test.cpp
    tools/doctor_test.cpp
    tools/examples_test.cpp
    tools/help_test.cpp
    tools/launcher_test.cpp
    tools/simulator_test.cpp
    tools/status_test.cpp)
  target_link_libraries(tool-tests PRIVATE nlohmann_json::nlohmann_json)

  add_library(corrupting-socket MODULE support/corrupting_socket.cpp)
  rondo_target_defaults(corrupting-socket)
  target_compile_options(corrupting-socket PRIVATE -fno-sanitize=all)
  target_link_options(corrupting-socket PRIVATE -fno-sanitize=all)

  # The [examples] tests need `all`.
  add_dependencies(tool-tests rondo-run rondo-bench rondo-doctor rondo-simulate rondo-status first-program corrupting-socket)
  target_compile_definitions(tool-tests PRIVATE PROGRAM_DIRECTORY="$<TARGET_FILE_DIR:rondo-run>"
                                                TOPOLOGIES="${CMAKE_CURRENT_SOURCE_DIR}/topologies"
                                                CORRUPTING_SOCKET="$<TARGET_FILE:corrupting-socket>")
endif()
