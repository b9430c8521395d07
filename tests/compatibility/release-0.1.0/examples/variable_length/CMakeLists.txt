cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/../board/toolchain.cmake")
project(variable_length C)
enable_testing()

include(../board/firmware.cmake)
add_firmware(firmware main.c)

find_package(onnx2c REQUIRED)
onnx2c_add_model(vibration MODEL vibration.onnx TARGET firmware DIMS samples=2..1024)
