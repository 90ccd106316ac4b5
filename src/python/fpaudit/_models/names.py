"""Which of the port's names each module and weight of the original answers to."""

from collections.abc import Iterable, Mapping


def plain(name: str) -> str:
    """A name without the level that `torch.compile` adds."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


def renamed(name: str, mapping: Mapping[str, str | None]) -> str | None:
    """A name with the longest of its prefixes that `mapping` has replaced."""
    parts = name.split(".")
    for length in range(len(parts), -1, -1):
        prefix = ".".join(parts[:length])
        if prefix in mapping:
            target = mapping[prefix]
            return None if target is None else ".".join(filter(None, [target, *parts[length:]]))
    return name


def complete(
    mapping: Mapping[str, str | None], port: Iterable[str], original: Iterable[str]
) -> dict[str, str | None]:
    """Checks a mapping, and adds the prefix by which one model wraps the other, if it does."""
    own, theirs = dict.fromkeys(port), dict.fromkeys(original)
    for name, target in mapping.items():
        if name not in own:
            raise ValueError(f"mapping: the port has no module {name!r}")
        if target is not None and target not in theirs:
            raise ValueError(f"mapping: the original has no module {target!r}")
    wrappers: list[dict[str, str | None]] = [{}]
    wrappers += [{name: ""} for name in own if name and name.count(".") < 2]
    wrappers += [{"": name} for name in theirs if name and name.count(".") < 2]
    candidates = ({**wrapper, **mapping} for wrapper in wrappers)
    return max(candidates, key=lambda it: len({renamed(name, it) for name in own} & theirs.keys()))
