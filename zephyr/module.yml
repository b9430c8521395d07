name: onnx2c
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
samples:
  - examples/zephyr
