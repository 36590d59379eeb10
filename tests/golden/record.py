"""Records the files in released/ with an installed release: python -m tests.golden.record RELEASE_VENV

The files in released/ represent what users have stored. Do not record them again to make a test pass. The files in
current/ are the same locks and baseline in the current formats, and change only with a new format version.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from tests.golden import scenarios
from tests.golden.scenarios import run_command, strip_english_text

OUTPUT_DIRECTORY = scenarios.GOLDEN_DIRECTORY / "released"
# Saves a secret as `install` does, using the release's internal names. The command would also edit a host's config.
_SAVE_VARIABLES = (
    "from openapi_mcp.config.saved_secrets import save_secret, variables_key\n"
    "save_secret(variables_key('golden'), {'OPENAPI_MCP_TOKEN': 'made-up-saved-token'})"
)


def write_json(name, value):
    (OUTPUT_DIRECTORY / f"{name}.json").write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


def record_release(venv):
    command = [str(venv / "bin" / "openapi-mcp")]
    scenarios.copy_inputs()
    for name, arguments in scenarios.JSON_COMMANDS.items():
        write_json(name, strip_english_text(json.loads(run_command(command, *arguments).stdout)))
    for name in ("features", "credentials"):
        run_command(command, "lock", "-c", f"{name}.config.yaml", "-o", f"{name}.lock.json").check_returncode()
        shutil.copy(f"{name}.lock.json", OUTPUT_DIRECTORY)
    run_command(
        command, *scenarios.CHECK_ARGUMENTS, "--baseline", "baseline.json", "--update-baseline"
    ).check_returncode()
    shutil.copy("baseline.json", OUTPUT_DIRECTORY)
    write_json("audit_lines", scenarios.collect_audit_lines(command))

    token_url = scenarios.save_login(command)
    run_command([str(venv / "bin" / "python")], "-c", _SAVE_VARIABLES).check_returncode()
    write_json("secrets", {"time": time.time(), "token_url": token_url, "files": scenarios.read_saved_secrets()})

    sign_in = scenarios.record_sign_in(command)
    sign_in["result_id"] = re.search(r"\b[0-9a-f]{18}\b", sign_in.pop("result_note"))[0]
    write_json("sign_in", sign_in)


if __name__ == "__main__":
    release_venv = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ.pop("XDG_DATA_HOME", None)
        os.environ |= {"HOME": directory, "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
        record_release(release_venv)
