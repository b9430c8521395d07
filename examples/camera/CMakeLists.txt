cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/../board/toolchain.cmake")
project(camera C)
enable_testing()

include(../board/firmware.cmake)
add_firmware(firmware main.c)

find_package(onnx2c REQUIRED)
onnx2c_add_model(reader MODEL ../digits/digits.onnx TARGET firmware
  CAMERA rgb565be:320x240 CAMERA_ROWS PIXELS 0..1
  TOP 1 CLASSES classes.txt)
