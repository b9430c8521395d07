cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/../board/toolchain.cmake")
project(update C)
enable_testing()

include(../board/firmware.cmake)
add_firmware(firmware main.c)

find_package(onnx2c REQUIRED NO_CMAKE_FIND_ROOT_PATH)
onnx2c_add_model(gauge MODEL gauge.onnx TARGET firmware LINK_WEIGHTS)

# A product would run this command long after the firmware has shipped, with the gauge.json that was kept from then.
find_program(ONNX2C_COMMAND onnx2c REQUIRED)
set(shipped "${CMAKE_BINARY_DIR}/onnx2c-models/generated/firmware/gauge.json")
set(retrained "${CMAKE_CURRENT_SOURCE_DIR}/retrained.onnx")
add_custom_command(OUTPUT update/gauge.weights
  COMMAND "${ONNX2C_COMMAND}" compile "${retrained}" --like "${shipped}" -o update
  DEPENDS "${retrained}" "${shipped}" onnx2c-refresh VERBATIM)
add_custom_target(make-update DEPENDS update/gauge.weights)

# The firmware reads the update when it runs, and is not linked with it.
add_dependencies(firmware make-update)
target_compile_definitions(firmware PRIVATE "UPDATE_FILE=\"${CMAKE_CURRENT_BINARY_DIR}/update/gauge.weights\"")
