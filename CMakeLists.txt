if(ESP_PLATFORM AND COMPONENT_DIR STREQUAL CMAKE_CURRENT_LIST_DIR)
  idf_component_register()  # project_include.cmake defines the function
  return()
endif()

cmake_minimum_required(VERSION 3.20...4.0)
project(onnx2c LANGUAGES NONE)

if(SKBUILD)
  # Building the wheel: the CMake package goes where find_package looks when the environment is on PATH.
  include(CMakePackageConfigHelpers)
  set(version_file "${PROJECT_BINARY_DIR}/onnx2cConfigVersion.cmake")
  write_basic_package_version_file("${version_file}"
    VERSION "${SKBUILD_PROJECT_VERSION}" COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
  install(DIRECTORY cmake/ DESTINATION "${SKBUILD_DATA_DIR}/share/cmake/onnx2c")
  install(FILES "${version_file}" DESTINATION "${SKBUILD_DATA_DIR}/share/cmake/onnx2c")
else()
  include(cmake/onnx2cConfig.cmake)
endif()
