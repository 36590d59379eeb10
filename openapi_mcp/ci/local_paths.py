"""Removes machine-specific directories from the text of a report."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


class PathShortener:
    """Replaces each of `files` with its path from `base_directory` or, if it is outside that, with its name.

    Only complete file paths and `file:` URLs are matched, because a directory such as `/app` can also start a route.
    """

    def __init__(self, files: Iterable[Path], base_directory: Path) -> None:
        self._replacements = dict.fromkeys(_list_url_prefixes(base_directory), "")
        for file in files:
            path = Path(os.path.normpath(file.absolute()))
            forms = {str(file), str(path), str(path.resolve())}
            with suppress(ValueError):  # on Windows, there is no relative path to another drive
                forms.add(os.path.relpath(path))
            if path.is_relative_to(base_directory):
                self._replacements |= dict.fromkeys(forms, path.relative_to(base_directory).as_posix())
            else:
                self._replacements |= dict.fromkeys(forms, path.name)
                self._replacements |= dict.fromkeys(_list_url_prefixes(path.parent), "")
        alternatives = (
            re.escape(form) + ("" if form.endswith("/") else r"(?![\w/-]|\.\w)")
            for form in sorted(self._replacements, key=len, reverse=True)
        )
        self._pattern = re.compile(rf"(?<![\w./\\-])(?:{'|'.join(alternatives)})")

    def shorten_paths(self, text: object) -> str:
        return self._pattern.sub(lambda match: self._replacements[match[0]], str(text))


def _list_url_prefixes(directory: Path) -> list[str]:
    return [f"{path.as_uri().removesuffix('/')}/" for path in (directory, directory.resolve())]
