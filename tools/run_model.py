#!/usr/bin/env python3
"""`pyncnn-vk run` from a checkout: tools/run_model.py MODEL.param INPUT... -o OUTPUT"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from pyncnn_vk.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
