"""The interpreter's `-c` program: receives the other modules, which exist in no folder."""

import sys


def main() -> None:
    # Before 3.11, `-c` puts the current folder here whatever PYTHONSAFEPATH says.
    sys.path[:] = [entry for entry in sys.path if entry]
    import importlib
    import json
    import os
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    package = "fpaudit_adapter"
    sources = {f"{package}.{name}": text for name, text in json.loads(reader.readline()).items()}
    sources[package] = ""

    class Embedded:
        def find_spec(self: Any, name: str, *_: Any) -> "ModuleSpec | None":
            return ModuleSpec(name, self, is_package=name == package) if name in sources else None

        def create_module(self, _spec: ModuleSpec) -> None:
            return None

        def exec_module(self, module: ModuleType) -> None:
            exec(compile(sources[module.__name__], module.__name__, "exec"), vars(module))  # noqa: S102

    sys.meta_path.insert(0, Embedded())
    importlib.import_module(f"{package}.serve").serve(reader, writer)


main()
