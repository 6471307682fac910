include(objects.cmake)
rondo_target_defaults(rondo-c-objects)

if(RONDO_GPU)
  rondo_target_defaults(rondo-gpu-module)
  set_target_properties(rondo-gpu-module PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

add_library(rondo-c SHARED)
add_library(rondo::c ALIAS rondo-c)
rondo_embed_c_library(rondo-c ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(rondo-c INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(rondo-c PROPERTIES EXPORT_NAME c SOVERSION 1
                                         LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
