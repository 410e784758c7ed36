"""Writes down the order in which transformers' models register their parameters, which numbers an optimizer's state.

    python tests/interop/parameter_orders.py > converters/model/parameter_orders.json

Each family is one tree, of all its classes and options. A module has its members in their order, "#" stands for the
numbers of a list, and {} for a module with nothing but a weight and perhaps a bias.
"""

import graphlib
import itertools
import json
import sys
from collections import defaultdict

import transformers

from test_family_tensors import built, class_of, draft_family, variants_of
from tiny_models import FAMILIES, tiny_settings


def models_of(model_type):
    tiny, own = tiny_settings(model_type), class_of(model_type)
    classes = draft_family.classes_of(transformers.AutoConfig.for_model(model_type))
    models = [built(model_type, settings, own) for settings in [tiny, *variants_of(model_type)[:-1]]]
    models += [
        built(model_type, tiny, other) for task, other in classes.items() if task != "Model" and other is not own
    ]
    return [model for model in models if model is not None]


def tree_of(modules):
    """Of modules that stand at one place. Raises CycleError if they disagree on an order."""
    order, kinds, children = graphlib.TopologicalSorter(), {}, defaultdict(list)
    for module in modules:
        own = {key: "parameter" for key, value in module._parameters.items() if value is not None}
        saved = {key for key, value in module._buffers.items() if value is not None}
        own |= {key: "buffer" for key in module._buffers if key in saved - module._non_persistent_buffers_set}
        keys = list(own)
        for key, child in module._modules.items():
            if child is not None and child.state_dict():
                keys.append("#" if key.isdigit() else key)
                children[keys[-1]].append(child)
        kinds |= own
        for key in keys:
            order.add(key)
        for before, after in itertools.pairwise(dict.fromkeys(keys)):
            order.add(after, before)
    tree = {key: kinds.get(key) or tree_of(children[key]) for key in order.static_order()}
    plain = [("weight", "parameter"), ("bias", "parameter")]
    return {} if list(tree.items()) in (plain, plain[:1]) else tree


if __name__ == "__main__":
    types_by_tree = defaultdict(list)
    for model_type in FAMILIES:
        try:
            types_by_tree[json.dumps(tree_of(models_of(model_type)))].append(model_type)
        except graphlib.CycleError as error:
            print(f"{model_type} has no one order: {error.args[1]}", file=sys.stderr)
    rows = [f'{{"of": {json.dumps(types)},\n "is": {tree}}}' for tree, types in types_by_tree.items()]
    print("[\n" + ",\n".join(rows) + "\n]")
