"""Every setting of the pinned Megatron, and of each family's config class, is classed."""

import ast
import dataclasses
import fnmatch
import inspect
import json
import re

import pytest
import torch
import transformers
from safetensors.torch import save_file

import megatron_cpu  # noqa: F401  (so that Megatron imports without a GPU)
from support import ROOT, shardwright

MODEL = ROOT / "converters/model"
CLASSES = json.loads((MODEL / "setting_classes.json").read_text())
FIELDS = {name: usual for group in CLASSES["fields"].values() for name, usual in group.items()}


def patched(base, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(base) if isinstance(base, dict) else {}
    merged |= {key: patched(merged.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def family(model_type):
    own = json.loads((MODEL / f"families/{model_type}.json").read_text())
    return patched(family(own["extends"]), own) if "extends" in own else own


TYPES = sorted(path.stem for path in MODEL.glob("families/*.json") if path.stem in transformers.CONFIG_MAPPING)
WITH_TABLES = [name for name in TYPES if family(name).get("settings")]


def megatrons_fields():
    from megatron.core.transformer import MLATransformerConfig, TransformerConfig
    from megatron.training.models.gpt import GPTModelConfig
    from megatron.training.models.hybrid import HybridModelConfig

    classes = (HybridModelConfig, MLATransformerConfig, GPTModelConfig, TransformerConfig)
    return {field.name: field.default for config in classes for field in dataclasses.fields(config)}


def test_each_of_megatrons_fields_is_classed_by_its_name():
    classed = {*FIELDS, *CLASSES["elsewhere"].values(), *CLASSES["harmless"], *CLASSES["dormant"]}
    assert sorted(megatrons_fields().keys() - classed) == []
    assert sorted(FIELDS.keys() & {*CLASSES["harmless"], *CLASSES["dormant"]}) == []


def test_the_defaults_are_megatrons():
    theirs = megatrons_fields()
    # The tensors tell the first, and Megatron reads 0 as 1 in the second.
    compared = FIELDS.keys() & theirs.keys() - {"add_bias_linear", "dsa_indexer_skip_topk_offset"}
    both = [name for name in compared if FIELDS[name] is not None and theirs[name] is not None]
    assert len(both) > 40
    assert {name: FIELDS[name] for name in both} == {name: theirs[name] for name in both}


def test_what_counts_as_restored_is_what_megatron_restores():
    source = inspect.getsource(megatron_cpu.checkpointing.load_args_from_checkpoint)
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    restored = {getattr(call.args[0], "value", None) for call in calls if getattr(call.func, "id", "") == "_set_arg"}
    assert [name for name in CLASSES["restored"] if CLASSES["in_args"].get(name, name) not in restored] == []


def keys_in_table(described):
    table, sizes = described["settings"], described["sizes"]
    keys = {*table["same"], *table["to_hf"], "rope_parameters"}
    formulas = [*table["to_megatron"].values(), *table["demands"].values()]
    while formulas:
        names = set(re.findall(r"\w+", re.sub("'[^']*'", "", formulas.pop()))) - keys
        keys |= names
        formulas += [sizes[name] for name in names & sizes.keys()]
    return keys


@pytest.mark.parametrize("model_type", WITH_TABLES)
def test_each_field_of_a_familys_config_is_classed(model_type):
    described = family(model_type)
    config = transformers.AutoConfig.for_model(model_type).get_text_config()
    harmless = CLASSES["harmless_in_config"] + [
        glob for globs in described["settings"]["harmless"].values() for glob in globs
    ]
    unread = {field.name for field in dataclasses.fields(config)} - keys_in_table(described)
    assert sorted(name for name in unread if not any(fnmatch.fnmatchcase(name, glob) for glob in harmless)) == []


def is_listed(name, *lists):
    return any(fnmatch.fnmatchcase(name, glob) for listed in lists for glob in CLASSES[listed])


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        return value * 2
    return value + "_other" if isinstance(value, str) else 2 * (value or 1)


@pytest.mark.parametrize("model_type", [name for name in TYPES if name not in WITH_TABLES])
def test_without_a_table_each_field_is_harmless_or_compared(model_type, tmp_path):
    config = transformers.AutoConfig.for_model(model_type)
    text = getattr(config, "text_config", config)
    fields = {field.name: vars(text).get(field.name) for field in dataclasses.fields(text)}
    harmless = {name for name in fields if is_listed(name, "harmless_in_config")}
    own = {name for name in fields if is_listed(name, "off_if_null", "derived_if_null")}
    own |= fields.keys() & family(model_type)["defaults"].keys()
    assert sorted(fields.keys() - harmless - own - {"rope_parameters"}) == []

    # The tensors tell the tying, the context's length computes nothing, and only BERT's kin heed the last.
    compared = own - harmless - {"tie_word_embeddings", "max_position_embeddings", "is_decoder"}
    changed = compared | {name for name in harmless if isinstance(fields[name], float)}
    compared -= {name for name in compared if fields[name] is None and is_listed(name, "derived_if_null")}
    if fields.get("use_sliding_window") is False:
        changed -= {"use_sliding_window"}
        compared -= {name for name in compared if "window" in name}
    for side, change in (("left", lambda value: value), ("right", another)):
        settings = {name: change(fields[name]) for name in changed} | {"model_type": text.model_type}
        (tmp_path / side).mkdir()
        save_file({"w": torch.ones(2)}, tmp_path / side / "model.safetensors")
        whole = settings if text is config else {"model_type": model_type, "text_config": settings}
        (tmp_path / side / "config.json").write_text(json.dumps(whole))
    report = json.loads(shardwright("diff", tmp_path / "left", tmp_path / "right", "--json", status=1).stdout)
    assert {setting["name"] for setting in report["settings"]} == compared
