"""The passes that set a port beside its original, and the sound runs that are its yardstick.

The port runs first, and every tensor that enters or leaves a module is kept. The original then runs
with each such tensor noted and replaced by the port's. So each piece of its code starts from what
the port's started from, and no error is inherited, while masks and caches stay its own. The sound
runs are the same pass with the original cast to the port's formats.
"""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import names, passes
from .passes import Passage, Slot

# A module's name, which of its tensors this is, and the port's, the original's and the sound runs'.
Checkpoint = tuple[str, str, list[Tensor]]
Record = dict[Passage, Tensor]

# Sound runs with perturbed inputs, beside the one without.
_PERTURBED = 2
# Moving this share of a tensor's values by one ULP is half the error of a rounding. That shows
# where a module amplifies error, and elsewhere stays below the module's own roundings.
_MOVED = 1 / 48
# An additive mask has nothing between this and zero.
_MASKED = -1e4
# A router's choices are taken from the port if this share agree: the rest are near ties.
_AGREEING = 0.75


class Study:
    """A port and its original, with the arguments that both are called with."""

    def __init__(
        self, port: Any, original: Any, args: Any, kwargs: Any, mapping: Mapping[str, str | None]
    ) -> None:
        for role, model in ("port", port), ("original", original):
            if not isinstance(model, nn.Module):
                raise TypeError(f"the {role} must be a torch.nn.Module, not {type(model).__name__}")
        self.port, self.original, self.arguments = port, original, (args, kwargs)
        own, theirs = _submodules(port), _submodules(original)
        self.mapping = names.complete(mapping, ["", *own], ["", *theirs])
        met = {names.renamed(name, self.mapping): name for name in own}
        self.port_modules = own
        self.original_modules = {met[name]: it for name, it in theirs.items() if name in met}
        self.autocast: torch.dtype | None = None
        self.notes = ""
        # The least relative noise in the perturbed runs, where they are in f32 or f64.
        self.noise = 0.0
        # The port's modules that gave a tensor.
        self.called: set[str] = set()

    def checkpoints(self) -> list[Checkpoint]:
        """Every tensor that both models make, in the order of execution."""
        with self.eagerly():
            recorded = self.record_port(self.port_modules)
            self.called = {it.slot.module for it in recorded if it.slot.is_output}
            found = self.compare(recorded, is_forced=True)
        # Hooks turn compiled code and fused paths off, so the port also runs without them.
        whole = self.record_port({})
        outputs = {it: value for it, value in whole.items() if it.slot.is_output}
        if not all(it in recorded and _same(recorded[it], outputs[it]) for it in outputs):
            self.notes += ", from the whole port as it runs compiled or without hooks"
            with self.eagerly():
                found += self.compare(whole, is_forced=False)
        return found

    @staticmethod
    def eagerly() -> contextlib.AbstractContextManager[Any]:
        """Turns `torch.compile` off. Nothing is compiled until its slow import has been made."""
        if "torch._dynamo" in sys.modules:
            return torch.compiler.set_stance("force_eager")
        return contextlib.nullcontext()

    def _run(
        self, model: nn.Module, visit: passes.Visitor, modules: Any, like: nn.Module, weights: Any
    ) -> None:
        """One pass, with the arguments on the model's device and in the format of `like`."""
        formats = {_leading(it).dtype for it in (self.port, self.original)}

        def convert(tensor: Tensor) -> Tensor:
            has_weights = next(like.parameters(), None) is not None
            dtype = _leading(like).dtype if has_weights and tensor.dtype in formats else None
            return tensor.to(_leading(model, tensor).device, dtype)

        args, kwargs = passes.fresh(self.arguments, convert)
        before = _random_state()
        with passes.holding(model, weights):
            passes.run(model, modules, args, kwargs, visit)
        if not all(map(torch.equal, before, _random_state())):
            role = "port" if model is self.port else "original"
            raise ValueError(f"the {role} draws random numbers; for dropout, call .eval() first")

    def record_port(self, modules: Mapping[str, nn.Module]) -> Record:
        """Runs the port, and keeps what enters and leaves it and these modules."""
        record: Record = {}

        def visit(passage: Passage, tensor: Tensor) -> Tensor:
            if torch.is_autocast_enabled(tensor.device.type):
                self.autocast = torch.get_autocast_dtype(tensor.device.type)
            record[passage] = tensor.to("cpu", copy=True)
            return tensor

        self._run(self.port, visit, modules, self.port, {})
        return record

    def compare(self, recorded: Record, is_forced: bool) -> list[Checkpoint]:
        """Runs the original and the sound runs, if `is_forced` from the port's tensors."""
        outline: Record = {}

        def note_shape(passage: Passage, tensor: Tensor) -> Tensor:
            outline[passage] = torch.empty_like(tensor, device="meta")
            return tensor

        self._run(self.original, note_shape, self.original_modules, self.original, {})
        given = _aligned(recorded, outline)
        if not any(slot.is_output and not slot.module for slot, _ in given):
            raise ValueError("the port and the original return no tensor in common")
        right = self._replay(given, self.original, {}, None, is_forced)
        sound = [self._sound_run(given, seed, is_forced) for seed in range(_PERTURBED)]
        with _unfused_attention():
            sound.append(self._sound_run(given, None, is_forced))

        found = []
        for passage, value in right.items():
            slot, left = passage.slot, given[passage.slot, passage.call]
            runs = [run[passage] for run in sound if passage in run]
            runs = [left, value, *(run for run in runs if run.shape == value.shape)]
            role = f"its output {slot.path}".strip()
            if not slot.is_output:
                role = f"the argument {slot.path} that it gives {slot.module}"
            found.append((passage.maker or "", role + self.notes, runs))
        return found

    def _sound_run(self, given: Any, seed: int | None, is_forced: bool) -> Record:
        random = None if seed is None else torch.Generator().manual_seed(seed)
        own = passes.weights_of(self.port).items()
        formats = {names.renamed(names.plain(name), self.mapping): it.dtype for name, it in own}
        theirs = passes.weights_of(self.original)
        weights = {}
        for name, tensor in theirs.items():
            is_buffer = not isinstance(tensor, nn.Parameter)
            usual = tensor.dtype if is_buffer else _leading(self.port, tensor).dtype
            dtype = formats.get(names.plain(name), usual)
            if tensor.is_floating_point():
                # No module computes in integers or in 8 bits without more than a cast.
                cast = tensor.data.to(dtype if _is_arithmetic(dtype) else usual, copy=is_buffer)
                weights[name] = _perturbed(cast, random, self.noise) if is_buffer else cast
        device = _leading(self.original).device.type
        try:
            with torch.autocast(device, self.autocast, enabled=self.autocast is not None):
                return self._replay(given, self.port, weights, random, is_forced)
        except RuntimeError:
            rounded = (
                ", with sound runs that only round, as the original refuses the port's formats"
            )
            self.notes += "" if rounded in self.notes else rounded
            weights = {name: it.to(theirs[name].dtype) for name, it in weights.items()}
            return self._replay(given, self.original, weights, random, is_forced)

    def _replay(
        self,
        given: dict[tuple[Slot, int], Tensor],
        like: nn.Module,
        weights: Mapping[str, Tensor],
        random: torch.Generator | None,
        is_forced: bool,
    ) -> Record:
        """Runs the original, and notes its tensors where the port has some too."""
        record: Record = {}

        def visit(passage: Passage, tensor: Tensor) -> Tensor:
            slot, theirs = passage.slot, given.get((passage.slot, passage.call))
            is_result = slot.is_output and not slot.module
            if theirs is not None and is_result:
                record[passage] = tensor.to("cpu", copy=True)
            if is_result or not slot.is_output and _is_mask(tensor):
                return tensor
            if theirs is None or theirs.shape != tensor.shape:
                return tensor if is_forced else _perturbed(tensor, random, self.noise)
            if not tensor.is_floating_point():
                agreeing = (theirs == tensor.cpu()).double().mean()
                if not slot.is_output or agreeing < _AGREEING:
                    return tensor
            elif passage.maker is not None:
                record[passage] = tensor.to("cpu", copy=True)
            return torch.empty_like(tensor).copy_(_perturbed(theirs, random, self.noise))

        self._run(self.original, visit, self.original_modules, like, weights)
        return record


def _submodules(model: nn.Module) -> dict[str, nn.Module]:
    """Those that take hooks. Of a compiled module and the one inside it, the inner."""
    found = {names.plain(name): module for name, module in model.named_modules()}
    return {
        name: it
        for name, it in found.items()
        if name and not isinstance(it, torch.jit.ScriptModule)
    }


def _is_arithmetic(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize > 1


def _leading(model: nn.Module, default: Tensor | None = None) -> Tensor:
    """The first weight, whose format and device the model's inputs are taken to have."""
    weights = (it for it in model.parameters() if _is_arithmetic(it.dtype))
    return next(weights, torch.empty(0) if default is None else default)


@contextlib.contextmanager
def _unfused_attention() -> Iterator[None]:
    """Makes SDPA round its scores and weights to its inputs' format, as eager attention does."""
    switches = torch.backends.cuda
    was_allowed = switches.fp16_bf16_reduction_math_sdp_allowed()
    switches.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        switches.allow_fp16_bf16_reduction_math_sdp(was_allowed)


def _random_state() -> list[Tensor]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [torch.get_rng_state(), *on_gpus]


def _same(left: Tensor, right: Tensor) -> bool:
    return left.shape == right.shape and bool(
        ((left == right) | left.isnan() & right.isnan()).all()
    )


def _is_mask(tensor: Tensor) -> bool:
    """Whether it is an additive mask, which each model may write with its own large number."""
    if not _is_arithmetic(tensor.dtype):
        return False
    masked = tensor <= _MASKED
    return bool(masked.any() and (masked | (tensor == 0)).all())


def _perturbed(tensor: Tensor, random: torch.Generator | None, least: float) -> Tensor:
    """With noise in the last place. Whole numbers, such as positions and masks, are exact.

    Part of the noise is shared along each row, as the rounding of a norm or a score would be.
    """
    if random is None or not _is_arithmetic(tensor.dtype) or (tensor == tensor.round()).all():
        return tensor
    shape = tensor.shape
    own, shared = (
        torch.randn(size, generator=random).to(tensor.device) for size in (shape, (*shape[:-1], 1))
    )
    if tensor.dtype.itemsize > 2:
        # Libraries' f32 functions are good to a few ULPs, while narrower ones are rounded from f32.
        moved = tensor + tensor * (
            (own + shared) * (max(torch.finfo(tensor.dtype).eps, least) / 2**0.5)
        )
    else:
        is_moved = torch.special.ndtr(own) < _MOVED
        moved = tensor.nextafter(torch.where(is_moved, tensor * 2 * (shared > 0), tensor))
    return torch.where(moved.isfinite(), moved, tensor).reshape(shape)


def _by_slot(record: Record) -> dict[Slot, list[Tensor]]:
    found = defaultdict(list)
    for passage, tensor in record.items():
        found[passage.slot].append(tensor)
    return found


def _firsts(slots: Mapping[Slot, list[Tensor]]) -> dict[tuple[str, bool], Slot]:
    """The first floating-point argument and output of each module."""
    return {slot[:2]: slot for slot in reversed(list(slots)) if slots[slot][0].is_floating_point()}


def _aligned(recorded: Record, outline: Record) -> dict[tuple[Slot, int], Tensor]:
    """The port's tensor for each call of each slot of the original, where it has one."""
    own, theirs = _by_slot(recorded), _by_slot(outline)
    own_first, their_first = _firsts(own), _firsts(theirs)
    given: dict[tuple[Slot, int], Tensor] = {}
    for slot, wanted in theirs.items():
        # One may pass by position what the other names, or return bare what the other wraps.
        is_first = slot not in own and their_first.get(slot[:2]) == slot
        partner = own_first.get(slot[:2]) if is_first else slot
        if partner is None or partner not in own or partner != slot and partner in theirs:
            continue
        if own[partner][0].is_complex() or wanted[0].is_complex():
            continue
        is_result = slot.is_output and not slot.module
        pieces = list(_recut(own[partner], wanted)) or (own[partner] if is_result else [])
        given |= {(slot, call): piece for call, piece in enumerate(pieces)}
    return given


def _recut(pieces: list[Tensor], wanted: list[Tensor]) -> Iterator[Tensor]:
    """The pieces in the wanted shapes, where one model does in several calls what the other does
    in one, as decoding with a cache does. Nothing if they cannot be had."""
    if [it.squeeze().shape for it in pieces] == [it.squeeze().shape for it in wanted]:
        yield from (piece.reshape(it.shape) for piece, it in zip(pieces, wanted))
        return
    for axis in range(wanted[0].ndim):
        rests = {(it.ndim, it.shape[:axis], it.shape[axis + 1 :]) for it in (*pieces, *wanted)}
        if len(rests) == 1:
            lengths = [it.shape[axis] for it in wanted]
            if sum(lengths) == sum(it.shape[axis] for it in pieces):
                yield from torch.cat(pieces, axis).split(lengths, axis)
                return
