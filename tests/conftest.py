import os
import shutil
import subprocess
from pathlib import Path

import pytest

# gcsfs would otherwise ask Google's servers about this machine and each bucket. It reads these when
# it is imported, which another package may do at any time.
os.environ.update(GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false", NO_GCE_CHECK="true")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty index cache for each test, apart from `tmp_path` and from the user's own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FASTLOAD_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    """Gives the environment for a process whose C library misbehaves; see support/shim.c."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    source = Path(__file__).parent / "support" / "shim.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)

    def environment(**settings):
        # A sanitizer's runtime has to stay first.
        preload = f"{os.environ.get('LD_PRELOAD', '')} {library}".strip()
        chosen = {f"SHIM_{name}": str(value) for name, value in settings.items()}
        return os.environ | chosen | {"LD_PRELOAD": preload}

    return environment
