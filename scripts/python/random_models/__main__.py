"""Writes random models for the tests to run: python -m random_models FOLDER FIRST_SEED COUNT"""

import sys
from pathlib import Path

from .files import write_random_models

first, count = map(int, sys.argv[2:])
write_random_models(Path(sys.argv[1]), range(first, first + count))
