cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/../board/toolchain.cmake")
project(digits C)
enable_testing()

include(../board/firmware.cmake)
add_firmware(firmware src/main.c)

find_package(onnx2c REQUIRED)
onnx2c_add_model(digits MODEL digits.onnx TARGET firmware)
