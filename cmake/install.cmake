# The installed tree names no absolute path, so it can be moved.

include(CMakePackageConfigHelpers)
set(rondo_package_dir ${CMAKE_INSTALL_DATADIR}/cmake/rondo)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rondo TYPE INCLUDE)
install(TARGETS rondo EXPORT rondo-targets)
install(EXPORT rondo-targets NAMESPACE rondo:: DESTINATION ${rondo_package_dir})

write_basic_package_version_file(${PROJECT_BINARY_DIR}/rondo-config-version.cmake COMPATIBILITY AnyNewerVersion
                                 ARCH_INDEPENDENT)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/rondo-config.cmake ${CMAKE_CURRENT_LIST_DIR}/parts.cmake
              ${CMAKE_CURRENT_LIST_DIR}/gpu.cmake ${PROJECT_BINARY_DIR}/rondo-config-version.cmake
        DESTINATION ${rondo_package_dir})

foreach(tool rondo-run rondo-bench rondo-doctor rondo-mpi)
  if(TARGET ${tool})
    install(TARGETS ${tool} COMPONENT tools LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT tools)
  endif()
endforeach()

if(TARGET rondo-c)
  install(TARGETS rondo-c EXPORT rondo-c-targets COMPONENT tools PUBLIC_HEADER COMPONENT tools)
  install(EXPORT rondo-c-targets NAMESPACE rondo:: DESTINATION ${rondo_package_dir} COMPONENT tools)
endif()
