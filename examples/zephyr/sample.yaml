sample:
  name: onnx2c digits
  description: Classifies handwritten digits with an int8 model compiled by onnx2c
tests:
  sample.onnx2c.digits:
    tags: onnx2c
    platform_allow:
      - mps2/an385
      - mps3/corstone300/an547
    integration_platforms:
      - mps2/an385
    harness: console
    harness_config:
      type: one_line
      regex:
        - "10 of 10 correct"
