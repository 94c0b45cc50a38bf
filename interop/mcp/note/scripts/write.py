import sys
from pathlib import Path

import six

Path("a note.txt").write_text(f"{sys.argv[1]} from six {six.__version__}", encoding="utf-8")
