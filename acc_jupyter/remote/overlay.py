"""Makes a virtual environment that sees all of this interpreter's packages, and prints where they are.

What is installed there hides the interpreter's own packages without changing them. Any Python 3 may run this.
"""

import json
import site
import sys
import sysconfig
import venv
from pathlib import Path

if __name__ == "__main__":
    target, work = sys.argv[1:]
    venv.create(target, symlinks=True)
    own = sysconfig.get_path("purelib", "posix_prefix", {"base": target})
    inherited = [path for path in sys.path if path in (*site.getsitepackages(), site.getusersitepackages())]
    lines = [f"import site; site.addsitedir({path!r})" for path in inherited]
    Path(own, "acc.pth").write_text("\n".join([*lines, work, ""]))
    print(
        json.dumps(
            {"version": sys.version_info[:2], "paths": [own, *inherited], "bin": str(Path(sys.executable).parent)}
        )
    )
