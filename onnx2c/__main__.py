import sys

from onnx2c.cli.main import main

sys.exit(main())
