"""Print the chart of `onnx2c inspect --html` as a picture of its own, given the flags of `inspect`."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as scratch:
    path = Path(scratch, "page.html")
    command = [sys.executable, "-m", "onnx2c", "inspect", *sys.argv[1:], f"--html={path}"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    page = path.read_text("utf-8")
style, chart = (re.findall(rf"<{tag}\b.*?</{tag}>", page, re.DOTALL)[0] for tag in ("style", "svg"))
opening, content = chart.split(">", 1)
print(f'{opening} xmlns="http://www.w3.org/2000/svg" font-family="sans-serif">{style}{content}')
