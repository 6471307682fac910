# The target _core, which is the module rondo._core. It needs nanobind and rondo-c-objects.
set(rondo_binding_sources accumulator.cpp arrays.cpp calls.cpp cuda_array.cpp dlpack.cpp extension.cpp
                          fortran_order.cpp jobs.cpp comm_handle.cpp module.cpp numpy_allocator.cpp)
list(TRANSFORM rondo_binding_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
# nanobind uses the stable ABI only where FindPython was asked for it, and only from Python 3.12 on.
nanobind_add_module(_core NOMINSIZE STABLE_ABI ${rondo_binding_sources})
rondo_embed_c_library(_core ${CMAKE_CURRENT_LIST_DIR}/exports.map)
