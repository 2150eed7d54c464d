"""A copy of the daemon's two programs, which a test may replace or run as another user."""

import shutil
from pathlib import Path

from .environment import BUILD, PERFSTREAMD

WORKER = BUILD / "perfstream-worker"


def install(data, path):
    """Replaces a program as a package manager does."""
    new = path.with_suffix(".new")
    new.write_bytes(data)
    new.chmod(0o755)
    new.rename(path)


class Installation:
    def __init__(self, folder):
        self.keeper, self.worker = (Path(shutil.copy(program, folder)) for program in (PERFSTREAMD, WORKER))

    def launch(self, make_daemon, **options):
        return make_daemon(wrapper=["sh", "-c", 'shift && exec "$0" "$@"', self.keeper], **options)
