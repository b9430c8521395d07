# Runs the compiler, and hands its files to the build.

function(_onnx2c_find_build_step out)
  set(launcher "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../onnx2c/integration/__main__.py")
  if(EXISTS "${launcher}")
    # A checkout, which runs with any Python. Prefer one that the project has chosen.
    foreach(chosen Python3_EXECUTABLE Python_EXECUTABLE PYTHON_EXECUTABLE PYTHON)
      if(${chosen} AND NOT ONNX2C_PYTHON)
        set(ONNX2C_PYTHON "${${chosen}}")
      endif()
    endforeach()
    if(NOT ONNX2C_PYTHON)
      # This runs each candidate, so it passes over the stub in Windows and the old Python in macOS.
      set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
      set(Python3_FIND_UNVERSIONED_NAMES FIRST)
      find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
      if(NOT Python3_FOUND)
        message(FATAL_ERROR "onnx2c needs Python 3.10 or later. Put it on PATH, or name it with -DONNX2C_PYTHON=...")
      endif()
      set(ONNX2C_PYTHON "${Python3_EXECUTABLE}" CACHE FILEPATH "The Python for onnx2c" FORCE)
    endif()
    set(${out} "${ONNX2C_PYTHON}" "${launcher}" PARENT_SCOPE)
  else()
    # A wheel: this file is in <prefix>/share/cmake/onnx2c.
    get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." ABSOLUTE)
    file(GLOB program "${prefix}/*/onnx2c-build-step" "${prefix}/*/onnx2c-build-step.exe")
    if(NOT program)
      message(FATAL_ERROR "The installation of onnx2c in ${prefix} is incomplete. Install it again with pip.")
    endif()
    list(GET program 0 program)
    set(${out} "${program}" PARENT_SCOPE)
  endif()
endfunction()

# Answers the request in `folder` with `build_step`.
function(_onnx2c_run_build_step out)
  file(LOCK "${folder}" DIRECTORY GUARD FUNCTION RESULT_VARIABLE ignored)  # an IDE may configure while a build runs
  execute_process(COMMAND ${build_step} cmake "${folder}/request.json" "${folder}/result.cmake"
    RESULT_VARIABLE status ERROR_VARIABLE errors ERROR_STRIP_TRAILING_WHITESPACE ENCODING UTF-8)
  if(NOT status EQUAL 0)
    if(errors STREQUAL "")
      list(JOIN build_step " " command)
      set(errors "onnx2c: could not run ${command}: ${status}")
    endif()
    string(REPLACE "\n" "\n " errors "${errors}")  # CMake leaves indented lines as they are
    message(FATAL_ERROR " ${errors}")
  endif()
  # Not include(), which would make the build depend on a file that every run writes again.
  file(READ "${folder}/result.cmake" result)
  set(${out} "${result}" PARENT_SCOPE)
endfunction()

function(_onnx2c_generate)
  set(folder "${CMAKE_BINARY_DIR}/onnx2c-models")
  _onnx2c_write_request("${folder}/request.json")
  _onnx2c_find_build_step(build_step)
  _onnx2c_run_build_step(result)
  cmake_language(EVAL CODE "${result}")
endfunction()

# The result calls the rest.

function(_onnx2c_watch)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
endfunction()

# Ninja and Make see only a file that has become newer, so each build also compares contents.
function(_onnx2c_add_refresh)
  add_custom_target(onnx2c-refresh
    COMMAND "${CMAKE_COMMAND}" "-Dfolder=${folder}" "-Dbuild_step=${build_step}"
      -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/onnx2cRefresh.cmake"
    BYPRODUCTS ${ARGN} COMMENT "Checking the models" VERBATIM)
  file(TOUCH "${folder}/refreshed")
  _onnx2c_watch("${folder}/refreshed")
endfunction()

function(_onnx2c_attach target directory sources flags libraries script)
  target_sources("${target}" PRIVATE ${sources})
  add_dependencies("${target}" onnx2c-refresh)
  target_include_directories("${target}" PUBLIC "$<BUILD_INTERFACE:${directory}>")
  # Two models have static functions of the same names, so they cannot share a unity build.
  set_source_files_properties(${sources} TARGET_DIRECTORY "${target}" PROPERTIES
    COMPILE_OPTIONS "${flags}" SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
  # Not target_link_libraries(), whose plain and keyword forms cannot be mixed on one target.
  set_property(TARGET "${target}" APPEND PROPERTY LINK_LIBRARIES ${libraries})
  set_property(TARGET "${target}" APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${libraries})
  if(script)
    # It may hold a weights file, so the firmware is linked again when it changes.
    set_property(TARGET "${target}" APPEND PROPERTY LINK_DEPENDS "${script}")
    set_property(TARGET "${target}" APPEND PROPERTY INTERFACE_LINK_DEPENDS "$<BUILD_INTERFACE:${script}>")
  endif()
endfunction()

function(_onnx2c_add_test name)
  if(NOT CMAKE_TESTING_ENABLED)
    message(WARNING "onnx2c: CTest will not see ${name}. Call enable_testing() in the top CMakeLists.txt.")
  endif()
  add_test(NAME "${name}" COMMAND ${build_step} verify ${ARGN})
endfunction()
