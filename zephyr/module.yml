name: onnx2c
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
samples:
  - examples/zephyr
package-managers:
  pip:
    requirement-files:
      - onnx2c/integration/requirements.txt
