# Serves networks of benchmarks/ on a board's serial port. docs/guides/on-your-board.md has the steps.
# With -DBOARD=... it is a Zephyr application, and otherwise it is for QEMU's Cortex-M4.
cmake_minimum_required(VERSION 3.20)
set(NETWORKS kws_int8 resnet8_int8 strww_int8 CACHE STRING "The networks to serve")
set(root "${CMAKE_CURRENT_SOURCE_DIR}/../..")

if(DEFINED BOARD)
  list(APPEND EXTRA_ZEPHYR_MODULES "${root}")
  find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})
  project(benchmark)
  set(firmware app)
  target_sources(app PRIVATE main.c)
else()
  set(CMAKE_TOOLCHAIN_FILE "${root}/examples/board/toolchain.cmake")
  project(benchmark C)
  set(firmware firmware)
  include(../board/firmware.cmake)
  add_firmware(firmware main.c qemu.c)
  find_package(onnx2c REQUIRED NO_CMAKE_FIND_ROOT_PATH)
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND "${Python3_EXECUTABLE}" -m benchmarks.networks "${CMAKE_BINARY_DIR}/networks" --only ${NETWORKS}
  WORKING_DIRECTORY "${root}" OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)

set(includes "")
set(each "")
foreach(network IN LISTS NETWORKS)
  onnx2c_add_model(${network} MODEL "${CMAKE_BINARY_DIR}/networks/${network}.onnx" TARGET ${firmware} SERVE SHARE_ARENA all)
  string(APPEND includes "#include \"${network}.h\"\n")
  string(APPEND each " DO(${network})")
endforeach()
file(CONFIGURE OUTPUT networks.h CONTENT "${includes}#define EACH_NETWORK(DO)${each}\n")
target_include_directories(${firmware} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
