"""The build hook that makes the script sandbox's WebAssembly component from guest/."""

import hashlib
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OUTPUT_DIRECTORY = "openapi_mcp/sandbox/build"
COMPONENTIZE_ARGUMENTS = "-d guest/script.wit -w script componentize guest.app -o guest.wasm".split()


class GuestBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_guest(Path(self.root))
        build_data["artifacts"].append(f"/{OUTPUT_DIRECTORY}/guest.*")


def build_guest(root: Path) -> None:
    """Write guest.wasm and its digest, unless they were built from the same sources and tools."""
    output_directory = root / OUTPUT_DIRECTORY
    sources = sorted([*root.glob("guest/*.py"), *root.glob("guest/*.wit")])
    inputs = [version("componentize-py").encode(), version("tzdata").encode(), *map(Path.read_bytes, sources)]
    inputs_digest = hashlib.sha256(b"\0".join(inputs)).hexdigest()
    stamp = output_directory / "inputs.sha256"
    if stamp.exists() and stamp.read_text() == inputs_digest and (output_directory / "guest.wasm").exists():
        return
    # componentize-py writes bytecode beside the sources, so it gets a copy.
    with TemporaryDirectory() as directory:
        shutil.copytree(root / "guest", Path(directory, "guest"), ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(str(files("tzdata")), Path(directory, "tzdata"), ignore=shutil.ignore_patterns("__pycache__"))
        command = [sys.executable, "-c", "import componentize_py; componentize_py.script()", *COMPONENTIZE_ARGUMENTS]
        subprocess.run(command, cwd=directory, check=True)
        component = Path(directory, "guest.wasm").read_bytes()
    output_directory.mkdir(exist_ok=True)
    (output_directory / "guest.wasm").write_bytes(component)
    (output_directory / "guest.sha256").write_text(hashlib.sha256(component).hexdigest())
    stamp.write_text(inputs_digest)
