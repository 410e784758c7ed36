"""Drafts the `names` section of a family's file from what transformers does as it loads and saves a model."""

import re
from itertools import groupby
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange, Transpose, revert_weight_conversion

Renames = dict[str, str]
Keys = list[str]


def renamed(name: str, renames: Renames) -> str:
    """Each rename that starts with a dot applies anywhere. Of the others, the first that starts the name does."""
    dotted, has_new_start = f".{name}.", False
    for old, new in renames.items():
        if old.startswith("."):
            dotted = dotted.replace(old, new, 1)
        elif not has_new_start and dotted.startswith(old, 1):
            dotted, has_new_start = "." + new + dotted[1 + len(old) :], True
    return dotted[1:-1]


def _stretches(name: str) -> list[Keys]:
    """The runs of keys between the numbers."""
    return [list(keys) for is_number, keys in groupby(name.split("."), str.isdigit) if not is_number]


def _common(one: Keys, other: Keys) -> int:
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _rename_between(old: Keys, new: Keys, is_first: bool) -> tuple[str, str]:
    """The keys that differ. Where one side has none, the neighbours show the place."""
    last = _common(old[::-1], new[::-1])
    first = _common(old[: len(old) - last], new[: len(new) - last])
    is_insertion = first + last == min(len(old), len(new))
    if is_first and (is_insertion or first == 0):
        last -= last == min(len(old), len(new))
        return ".".join(old[: len(old) - last]) + ".", ".".join(new[: len(new) - last]) + "."
    if is_insertion:
        first, last = max(first - 1, 0), max(last - 1, 0)
    return ".".join(["", *old[first : len(old) - last], ""]), ".".join(["", *new[first : len(new) - last], ""])


def _renames_for(pairs: dict[str, str]) -> Renames:
    """The shortest that do. Failing those, the first stretch of each name is spelled out, or all are."""
    for spelled in (0, 1, 9):
        found = {}
        for memory, saved in pairs.items():
            for index, (old, new) in enumerate(zip(_stretches(memory), _stretches(saved), strict=True)):
                whole = (f"{'.' if index else ''}{'.'.join(keys)}." for keys in (old, new))
                if old != new:
                    source, target = whole if index < spelled else _rename_between(old, new, index == 0)
                    found[source] = target
        renames = dict(sorted(found.items(), key=lambda rename: -rename[0].strip(".").count(".")))
        wrong = [name for name, saved in pairs.items() if {renamed(name, renames), renamed(saved, renames)} != {saved}]
        if not wrong:
            return renames
    raise ValueError(f"no plain renames lead from {wrong[0]} to {pairs[wrong[0]]}")


def _older(model: Any, saved_as: Renames, saved: list[str]) -> Renames:
    older = {}
    for change in get_model_conversion_mapping(model, add_legacy=False):
        if not isinstance(change, PrefixChange) or change.prefix_to_remove is None:
            continue
        scope = [] if change.scope_prefix is None else [change.base_model_prefix, change.scope_prefix]
        start = renamed(".".join(key for key in [*scope, change.model_prefix] if key), saved_as) + "."
        if any(name.startswith(start) for name in saved):
            older[f"{start}{change.prefix_to_remove}."] = start
    if any(name.endswith(".LayerNorm.weight") for name in saved):
        older |= {".LayerNorm.gamma.": ".LayerNorm.weight.", ".LayerNorm.beta.": ".LayerNorm.bias."}
    return older


def _transposed(model: Any) -> dict[str, str]:
    """The parameters that transformers turns round if their shape asks for it, with the size of their last axis."""
    config, found = model.config.get_text_config(), {}
    for change in get_model_conversion_mapping(model, add_legacy=False):
        if any(isinstance(step, Transpose) and step.check_dims for step in getattr(change, "operations", [])):
            ending = change.target_patterns[0]
            extent = next(value.shape[-1] for name, value in model.state_dict().items() if name.endswith(ending))
            sizes = ("hidden_size", "moe_intermediate_size", "intermediate_size")
            found[ending.rpartition(".")[2]] = next(size for size in sizes if getattr(config, size, None) == extent)
    return found


def steps_of(change: Any) -> list[tuple[str, Any]]:
    """What one of transformers' conversions does to the numbers, and along which axis."""
    steps = [step for step in getattr(change, "operations", []) if not getattr(step, "check_dims", False)]
    return [(type(step).__name__, getattr(step, "dim", None)) for step in steps]


def _joined(model: Any) -> dict[str, list[str]]:
    """The saved modules whose rows transformers deals out to several, and those."""
    changes = [change for change in get_model_conversion_mapping(model) if steps_of(change) == [("Chunk", 0)]]

    def plain(pattern: str) -> str:
        return pattern.replace("\\", "").strip(".$")

    return {plain(change.source_patterns[0]): list(map(plain, change.target_patterns)) for change in changes}


def draft_names(model: Any, *others: Any) -> dict[str, Any]:
    """For a model that was made from its config, on any device, and for `others` of its classes. Only
    `released_fused` cannot be told from it."""
    pairs, experts, joined = {}, {}, _joined(model)
    for one in (model, *others):
        kinds = {re.sub(r"\.\d+\.", ".0.", name): (name, tensor) for name, tensor in one.state_dict().items()}
        for name, tensor in kinds.values():
            saved = list(revert_weight_conversion(one, {name: tensor}))
            if len(saved) > 1:
                stack, _, parameter = name.rpartition(".")
                if not stack.endswith(".experts"):
                    raise ValueError(f"{name} is saved as {saved[:3]}, which a family's file cannot express")
                experts[parameter] = list(dict.fromkeys(part.split(".")[-2] for part in saved))
                saved = [f"{saved[0].rsplit('.', 3)[0]}.{parameter}"]
            wholes = {f".{part}.": f".{whole}." for whole, parts in joined.items() for part in parts}
            pairs[renamed(name, wholes) if renamed(saved[0], wholes) == saved[0] else name] = saved[0]
    saved_as = _renames_for(pairs)
    older = _older(model, saved_as, list(pairs.values()))
    section = {"saved_as": saved_as, "experts": experts, "joined": joined, "older": older}
    return {key: value for key, value in (section | {"transposed": _transposed(model)}).items() if value}
