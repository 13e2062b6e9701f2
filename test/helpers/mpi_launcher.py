"""The mpiexec of this environment, if it has one."""

import shutil
import sys
from pathlib import Path

MPIEXEC = shutil.which("mpiexec", path=str(Path(sys.executable).parent))
