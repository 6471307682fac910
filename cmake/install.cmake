# The installed tree names no absolute path, so it can be moved.

include(CMakePackageConfigHelpers)
set(rondo_package_dir ${CMAKE_INSTALL_DATADIR}/cmake/rondo)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rondo TYPE INCLUDE REGEX "/include/rondo/[^/]*\\.hpp$" EXCLUDE)

# Installs a public header as a system header, which makes those that it includes such too. Whatever warnings a user's
# build turns on then apply to the user's code alone, however that build finds the headers. GCC still gives
# -Wnull-dereference for the standard library's code once that is inlined, so that one is turned off by name.
function(rondo_install_as_system_header header folder component)
  cmake_path(GET header FILENAME name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE "\n(#pragma once|#define RONDO_[A-Z_]*H)\n" "\n\\1\n#pragma GCC system_header\n" text "${text}")
  file(WRITE ${PROJECT_BINARY_DIR}/system-headers/${name}
       "#pragma GCC diagnostic push\n#pragma GCC diagnostic ignored \"-Wnull-dereference\"\n"
       "${text}#pragma GCC diagnostic pop\n")
  install(FILES ${PROJECT_BINARY_DIR}/system-headers/${name} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${folder}
          COMPONENT ${component})
endfunction()

file(GLOB rondo_public_headers ${PROJECT_SOURCE_DIR}/include/rondo/*.hpp)
foreach(header ${rondo_public_headers})
  rondo_install_as_system_header(${header} rondo library)
endforeach()

install(TARGETS rondo EXPORT rondo-targets)
install(EXPORT rondo-targets NAMESPACE rondo:: DESTINATION ${rondo_package_dir})

write_basic_package_version_file(${PROJECT_BINARY_DIR}/rondo-config-version.cmake COMPATIBILITY AnyNewerVersion
                                 ARCH_INDEPENDENT)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/rondo-config.cmake ${CMAKE_CURRENT_LIST_DIR}/parts.cmake
              ${CMAKE_CURRENT_LIST_DIR}/compiled.cmake ${CMAKE_CURRENT_LIST_DIR}/compiled.cpp
              ${CMAKE_CURRENT_LIST_DIR}/gpu.cmake ${PROJECT_BINARY_DIR}/rondo-config-version.cmake
        DESTINATION ${rondo_package_dir})

# rondo_pkg_config(NAME FOLDER COMPONENT FLAGS LIBRARIES)
function(rondo_pkg_config name folder component flags libraries)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE whole)
  file(RELATIVE_PATH headers ${whole}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/rondo.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${folder}/pkgconfig COMPONENT ${component})
endfunction()

rondo_pkg_config(rondo ${CMAKE_INSTALL_DATADIR} library -pthread "-pthread -ldl")

foreach(tool rondo-run rondo-bench rondo-doctor rondo-status rondo-simulate)
  if(TARGET ${tool})
    install(TARGETS ${tool} COMPONENT tools)
  endif()
endforeach()

if(TARGET rondo-c)
  install(TARGETS rondo-c EXPORT rondo-c-targets COMPONENT tools)
  foreach(header rondo.h rondo_mpi.h)
    rondo_install_as_system_header(${PROJECT_SOURCE_DIR}/examples/c/${header} . tools)
  endforeach()
  install(EXPORT rondo-c-targets NAMESPACE rondo:: DESTINATION ${rondo_package_dir} COMPONENT tools)
  rondo_pkg_config(rondo-c ${CMAKE_INSTALL_LIBDIR} tools "" "-L\${pcfiledir}/.. -lrondo-c")
endif()

if(TARGET rondo-gpu-module)
  install(TARGETS rondo-gpu-module LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT tools)
endif()

if(TARGET rondo-mpi)
  install(TARGETS rondo-mpi rondo-mpi-core LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT interposer)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(${CMAKE_CURRENT_LIST_DIR}/packages.cmake)
endif()
