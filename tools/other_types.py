"""Prints converters/model/other_types.json: what transformers tells of the model types that have no family's file.

    python tools/other_types.py > converters/model/other_types.json

Needs torch and transformers 5, and no weights.
"""

import contextlib
import json
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import (
    _build_checkpoint_conversion_mapping,
    get_checkpoint_conversion_mapping,
    get_model_conversion_mapping,
)
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from draft_family import IDLE, classes_of, sections_of, stated_defaults
from family_names import draft_names, steps_of

Json = dict[str, Any]

FAMILIES = {path.stem for path in (Path(__file__).resolve().parents[1] / "converters/model/families").glob("*.json")}
STACK = ("MergeModulelist", 0)
EXPRESSIBLE: tuple[list[Any], ...] = ([], [STACK], [STACK, ("Concatenate", 1)], [("Chunk", 0)])
TOWERS = ("vision_config", "audio_config")
# Those that change what a tower computes, and that its shapes do not show.
STEERING = re.compile(r"act|eps|norm|rope|window|heads|scal|causal|merge")


def shrunk(config: Any) -> Any:
    """A few layers and experts show all names."""
    for _, section in sections_of(config):
        for key, value in vars(section).items():
            if type(value) is int and re.search(r"(hidden|coder|num)_layers$|^depth$|(num|local|routed)_experts$", key):
                vars(section)[key] = min(value, 2 if key.endswith("experts") else 6)
    return config


def rearranges(changes: list[Any]) -> bool:
    """Cutting and joining show in the names. Transposing and interleaving need not."""
    shown = {"Chunk", "Concatenate", "MergeModulelist", "Split"}
    return any(step not in shown for change in changes for step, _ in steps_of(change))


def names_of(model_type: str) -> Json:
    if rearranges(get_checkpoint_conversion_mapping(model_type) or []):
        return {"rearranges": True}
    config = shrunk(transformers.AutoConfig.for_model(model_type))
    classes = classes_of(config)
    with torch.device("meta"):
        models = [classes[task](config) for task in dict.fromkeys([*list(classes)[:1], "Model"]) if task in classes]
    changes = [change for model in models for change in get_model_conversion_mapping(model)]
    if rearranges(changes):
        return {"rearranges": True}
    if any(steps_of(change) not in EXPRESSIBLE for change in changes):
        return {}
    if not models:
        raise ValueError("it has none of the usual classes")
    names = draft_names(models[0])
    # The class without a head goes along where that takes few further renames.
    with contextlib.suppress(ValueError):
        if len((both := draft_names(*models)).get("saved_as", {})) <= 14:
            names = both
    return {key: value for key, value in names.items() if key in ("saved_as", "experts", "joined")}


def converted_types() -> list[str]:
    """Those that transformers changes as it loads them, or a part of them."""
    keys = _build_checkpoint_conversion_mapping().keys()
    stems = {re.sub(r"(Model|For[A-Z]\w*)$", "", key) for key in keys}

    def is_converted(model_type: str) -> bool:
        return model_type in keys or str(MODEL_MAPPING_NAMES.get(model_type)).removesuffix("Model") in stems

    return [
        model_type
        for model_type, kind in transformers.CONFIG_MAPPING.items()
        if model_type not in FAMILIES
        and any(
            map(is_converted, [model_type, *(getattr(part, "model_type", "") for part in kind.sub_configs.values())])
        )
    ]


def all_names() -> dict[str, Json]:
    found = {}
    for model_type in converted_types():
        try:
            found[model_type] = names_of(model_type)
        except Exception as error:  # Some need further packages, lack defaults, or have names beyond plain renames.
            print(f"{model_type} is left out: {str(error).strip()[:100]}", file=sys.stderr)
    return found


def tower_defaults() -> dict[str, Json]:
    """By the tower's own model type, and by "TYPE.KEY" for a config.json that leaves that out."""
    found: dict[str, Json] = {}
    for model_type, kind in transformers.CONFIG_MAPPING.items():
        for key in kind.sub_configs.keys() & set(TOWERS):
            try:
                tower = type(getattr(kind(), key) or kind.sub_configs[key]())
            except Exception as error:
                print(f"{model_type} has no default {key}: {str(error).strip()[:100]}", file=sys.stderr)
                continue
            defaults = {
                name: value
                for name, value in sorted(stated_defaults(tower).items())
                if STEERING.search(name) and not IDLE.search(name) and isinstance(value, str | int | float)
            }
            found |= {name: defaults for name in (tower.model_type, f"{model_type}.{key}") if name}
    return found


def grouped(found: dict[str, Json]) -> str:
    """Each content once, after the types that have it."""
    groups = defaultdict(list)
    for name, content in sorted(found.items()):
        if content:
            groups[json.dumps(content)].append(name)
    lines = (f'{{"of": {json.dumps(names)}, "is": {content}}}' for content, names in groups.items())
    indents: Json = {"initial_indent": " " * 4, "subsequent_indent": " " * 5}
    return ",\n".join(
        textwrap.fill(line, 119, break_long_words=False, break_on_hyphens=False, **indents) for line in lines
    )


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    stdout, sys.stdout = sys.stdout, sys.stderr
    print(
        f'{{\n  "names": [\n{grouped(all_names())}\n  ],\n  "towers": [\n{grouped(tower_defaults())}\n  ]\n}}',
        file=stdout,
    )
