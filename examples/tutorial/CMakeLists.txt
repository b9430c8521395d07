cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/../board/toolchain.cmake")
project(tutorial C)

include(../board/firmware.cmake)
add_firmware(firmware main.c)

set(MODEL_RAM 32K CACHE STRING "The RAM that the model may take")

find_package(onnx2c REQUIRED)
onnx2c_add_model(reader MODEL model_int8.onnx TARGET firmware CAMERA gray:32x32 PIXELS 0..1 TOP 1 RAM ${MODEL_RAM})
