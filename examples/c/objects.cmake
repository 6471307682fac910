# The C library's code, which librondo-c and the Python package each hold.
set(rondo_c_sources accumulator.cpp allocator.cpp calls.cpp communicator.cpp errors.cpp gpu.cpp jobs.cpp modes.cpp operators.cpp requests.cpp)
list(TRANSFORM rondo_c_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
add_library(rondo-c-objects OBJECT ${rondo_c_sources})
set_target_properties(rondo-c-objects PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(rondo-c-objects INTERFACE ${CMAKE_CURRENT_LIST_DIR})
target_link_libraries(rondo-c-objects PRIVATE cpu-kernels)

# Makes `target` the module that the C library loads for `vendor`. It still needs the kernels, and a compiler for them.
function(rondo_gpu_module target vendor)
  add_library(${target} MODULE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/gpu_module.cpp)
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME rondo-${vendor})
endfunction()

if(RONDO_GPU)
  rondo_gpu_module(rondo-gpu-module ${RONDO_GPU})
  rondo_compile_for_gpu(rondo-gpu-module)
  target_link_libraries(rondo-gpu-module PRIVATE gpu-kernels)
endif()

# `map` lists what the library exports, so that two copies of rondo in one process stay apart.
function(rondo_embed_c_library target map)
  target_link_libraries(${target} PRIVATE rondo-c-objects networks locality rondo::compiled)
  target_link_options(${target} PRIVATE LINKER:--version-script=${map})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${map})
endfunction()
