# Defines rondo::hwloc, rondo::ucx and rondo::ofi where their libraries' headers are found, in the build tree and for the
# installed package alike. Nothing links to the libraries, which are loaded when a job needs them.

function(rondo_optional_part part header package)
  string(TOUPPER RONDO_${part}_INCLUDE_DIR directory)
  find_path(${directory} ${header})
  mark_as_advanced(${directory})
  set(rondo_${part}_needs "${header} (Debian: ${package})" PARENT_SCOPE)
  if(${directory} AND NOT TARGET rondo::${part})
    add_library(rondo::${part} INTERFACE IMPORTED ${rondo_target_scope})
    target_include_directories(rondo::${part} INTERFACE ${${directory}})
    target_compile_options(rondo::${part} INTERFACE "$<$<COMPILE_LANGUAGE:CXX,CUDA,HIP>:SHELL:-include rondo/${part}.hpp>")
    target_link_libraries(rondo::${part} INTERFACE rondo::rondo)
  endif()
endfunction()

rondo_optional_part(hwloc hwloc.h libhwloc-dev)
rondo_optional_part(ucx ucp/api/ucp.h libucx-dev)
rondo_optional_part(ofi rdma/fi_tagged.h libfabric-dev)
