cmake_minimum_required(VERSION 3.20)
list(APPEND EXTRA_ZEPHYR_MODULES "${CMAKE_CURRENT_SOURCE_DIR}/../..") # not needed when onnx2c is in your west manifest
find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})
project(digits)

target_sources(app PRIVATE ../digits/src/main.c)
onnx2c_add_model(digits MODEL ../digits/digits.onnx TARGET app)
