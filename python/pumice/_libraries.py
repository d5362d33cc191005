"""Windows must be told where the package's DLL is before the module that needs it is loaded."""

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    os.add_dll_directory(str(Path(__file__).parent / "bin"))
