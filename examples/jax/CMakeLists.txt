# librondo-jax.so, which jaxlib loads in place of an MPI library. It needs rondo-c-objects.
add_library(rondo-jax MODULE functions.cpp unsupported.cpp)
rondo_target_defaults(rondo-jax)
rondo_embed_c_library(rondo-jax ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(rondo-jax PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
