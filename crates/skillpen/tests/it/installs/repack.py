# /// script
# dependencies = ["pip"]
# ///
"""Packs pip into a wheel again, for the tests' own index. A build needs it."""

import importlib.metadata
import zipfile

pip = importlib.metadata.distribution("pip")
with zipfile.ZipFile(f"pip-{pip.version}-py3-none-any.whl", "w") as wheel:
    for file in pip.files:
        if file.parts[0] != "..":
            wheel.write(file.locate(), file)
