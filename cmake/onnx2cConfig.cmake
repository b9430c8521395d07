# onnx2c_add_model(<name> MODEL <file.onnx> [TARGET <target>] [<keyword> <value>...]). See docs/cmake.md.
if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "onnx2c needs CMake 3.20 or later, and this is ${CMAKE_VERSION}.")
endif()
cmake_policy(VERSION 3.20...4.0)

include("${CMAKE_CURRENT_LIST_DIR}/onnx2cRequest.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/onnx2cGenerate.cmake")

# Only records the call. The models are compiled together when the project has been read to its end: by then every
# flag is known, and so is every model that wants a part of the budget. Python checks the other keywords.
function(onnx2c_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" TARGET "")
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(name STREQUAL "MODEL" OR "TARGET" IN_LIST arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "Write onnx2c_add_model(<name> MODEL <file.onnx> TARGET <target>).")
  elseif(NOT "C" IN_LIST languages)
    message(FATAL_ERROR "onnx2c generates C. Add C to the languages of project(), or call enable_language(C).")
  endif()

  if(NOT DEFINED arg_TARGET)
    set(arg_TARGET "${name}")
    add_library("${name}" STATIC)
  endif()
  if(COMMAND _onnx2c_zephyr_adopt)
    _onnx2c_zephyr_adopt("${name}" "${arg_TARGET}")
  endif()

  get_property(calls GLOBAL PROPERTY _onnx2c_calls)
  list(LENGTH calls call)
  set_property(GLOBAL APPEND PROPERTY _onnx2c_calls "${call}")
  set_property(GLOBAL PROPERTY _onnx2c_${call}_name "${name}")
  set_property(GLOBAL PROPERTY _onnx2c_${call}_target "${arg_TARGET}")
  set_property(GLOBAL PROPERTY _onnx2c_${call}_arguments "${ARGN}")
  set_property(GLOBAL PROPERTY _onnx2c_${call}_source_dir "${CMAKE_CURRENT_SOURCE_DIR}")
  if(call EQUAL 0)
    cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _onnx2c_generate)
  endif()
endfunction()
