"""Answers fpaudit's requests: each a line of JSON, then the raw buffers that its `sizes` list."""

from __future__ import annotations

import importlib
import json
import platform
import struct
import sys
import time
from functools import cache
from typing import Any, BinaryIO

from .library import Library, Refusal, Tensor

Message = dict[str, Any]


@cache
def load(name: str, device: str, flushing: bool) -> Library:
    try:
        module = importlib.import_module(f".for_{name}", __package__)
    except ImportError as error:
        raise Refusal(
            f"{name} cannot be imported by {sys.executable}: {error}",
            f"`pip install {name}` there, or set FPAUDIT_PYTHON to an interpreter that has it",
        ) from error
    return module.Adapter(device, flushing)


def flushes(library: Library) -> bool:
    """Whether the library loses half of the smallest normal f32. Bits cannot be flushed in passing."""
    a, b = (
        Tensor("f32", [1, 1], [1, 1], bytearray(struct.pack("<I", bits)))
        for bits in (1 << 23, 126 << 23)
    )
    return not any(bytes(library.download(library.prepare("mul", {"a": a, "b": b}, {})()).values))


def describe(library: Library, request: Message) -> Message:
    name, facts = (
        request["library"],
        {**library.facts, "flushes_subnormals": str(flushes(library)).lower()},
    )
    # Variants of one report may differ in these, and each keeps its own entries.
    qualifiers = [request["device"]] * (request["device"] != "cpu") + ["flush_denormal"] * request[
        "flushing"
    ]
    prefix = ".".join([name, *qualifiers])
    environment = {"python": platform.python_version(), name: facts.pop("version")}
    environment |= {f"{prefix}.{key}": value for key, value in facts.items()}
    summary = [f"{name} {environment[name]}", facts["blas"], facts["device"]]
    return {"summary": ", ".join(summary), "environment": environment}


def compute(
    library: Library, request: Message, buffers: list[bytearray]
) -> tuple[Message, list[Any]]:
    name, op = request["library"], request["op"]
    if op not in library.operations:
        offered = ", ".join(library.operations)
        raise Refusal(
            f"the {name} backend has no `{op}`",
            f"it has {offered}; the cpu backend has every operation",
        )
    inputs: dict[str, Tensor | None] = dict.fromkeys(request["inputs"])
    for key, header in request["inputs"].items():
        if header:
            values = buffers.pop(0)
            positions = buffers.pop(0) if header["strides"] is None else None
            inputs[key] = Tensor(**header, values=values, positions=positions)
    with library.configured(request["options"]):
        began = time.perf_counter()
        work = library.prepare(op, inputs, request["parameters"])
        library.wait(())
        uploaded = time.perf_counter()
        results = work()
        library.wait(results)
        computed = time.perf_counter()
        outputs = [
            library.download(array)
            for array in (results if isinstance(results, tuple) else [results])
        ]
        transfers = (uploaded - began, time.perf_counter() - computed)
        reply = {
            "outputs": [
                {key: getattr(out, key) for key in ("dtype", "is_complex", "shape", "strides")}
                for out in outputs
            ],
            "seconds": computed - uploaded,
            # JAX compiles between the copy and the computation.
            "transfers": transfers if request["device"] != "cpu" and name != "jax" else None,
            "place": library.place(),
        }
    return reply, [
        buffer for out in outputs for buffer in (out.values, out.positions) if buffer is not None
    ]


def answer(request: Message, buffers: list[bytearray]) -> tuple[Message, list[Any]]:
    try:
        library = load(request["library"], request["device"], request["flushing"])
        return (
            compute(library, request, buffers)
            if "op" in request
            else (describe(library, request), [])
        )
    except Refusal as refusal:
        return {"error": str(refusal), "help": refusal.remedy}, []
    except Exception as error:  # noqa: BLE001
        # PyTorch follows the cause with pages of dispatch tables.
        cause = str(error).strip().split("\n")[0].split(" This could be because")[0]
        return {"error": f"{request['library']} raised {type(error).__name__}: {cause[:1000]}"}, []


def serve(reader: Any, writer: BinaryIO) -> None:
    for line in reader:
        request = json.loads(line)
        buffers = [bytearray(size) for size in request["sizes"]]
        if any(reader.readinto(buffer) != len(buffer) for buffer in buffers):
            return
        reply, results = answer(request, buffers)
        writer.write(
            json.dumps({**reply, "sizes": [len(result) for result in results]}).encode() + b"\n"
        )
        writer.writelines(results)
        writer.flush()
