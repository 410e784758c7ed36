"""Drafts a family's file from transformers, which builds the model on the meta device.

    python tools/draft_family.py MODEL_TYPE|config.json > FAMILY.json

The sizes in the config are replaced by numbers that remember how they were computed, so each shape comes out as a
formula. Conditions are found by flipping each switch and by trying each class. What it could not explain is printed on
standard error: mend that by hand. Needs torch and transformers 5, and no weights.
"""

import copy
import dataclasses
import json
import operator
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.overrides import TorchFunctionMode
from transformers.core_model_loading import revert_weight_conversion

Json = dict[str, Any]
Shape = tuple[str, ...]

WIDTH = 120
TASKS = [
    "ConditionalGeneration",
    "CausalLM",
    "MaskedLM",
    "SequenceClassification",
    "TokenClassification",
    "QuestionAnswering",
    "ImageClassification",
    "Model",
]
# These change neither the weights nor what a forward pass computes.
IDLE = re.compile(r"initializer|init_std|use_cache|_token_i|drop(out)?$|dropout_|output_router|aux_loss|pretraining_tp")


def doubt(text: str) -> None:
    print(f"To check: {text}", file=sys.stderr)


class Size(int):
    """A number and the formula that gave it."""

    formula: str

    def __new__(cls, value: int, formula: str = "") -> "Size":
        size = super().__new__(cls, value)
        size.formula = formula or str(int(value))
        return size

    def __deepcopy__(self, memo: object) -> "Size":
        return self


def formula_of(number: int) -> str:
    return number.formula if isinstance(number, Size) else str(number)


def joined(left: str, sign: str, right: str) -> str:
    def wrapped(formula: str, looser: str) -> str:
        return f"({formula})" if re.search(looser, re.sub(r"\([^()]*\)", "", formula)) else formula

    if sign == "//" and left == right:
        return "1"
    if sign in ("*", "//") and right == "1":
        return left
    if sign == "//" and left.startswith(f"{right} * ") and wrapped(left, "[-+/]") == left:
        return left.removeprefix(f"{right} * ")
    on_left, on_right = {"+": ("^$", "^$"), "-": ("^$", "[-+]"), "*": ("[-+]", "[-+/]"), "//": ("[-+]", " ")}.get(
        sign, (" ", " ")
    )
    return f"{wrapped(left, on_left)} {sign} {wrapped(right, on_right)}"


def traced_operator(sign: str, compute: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Size, Any], Any]:
    def method(own: Size, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        left, right = (other, own) if is_reflected else (own, other)
        value = compute(int(left), int(right))
        return Size(value, joined(formula_of(left), sign, formula_of(right))) if isinstance(value, int) else value

    return method


for _name, _sign in {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "pow": "**"}.items():
    setattr(Size, f"__{_name}__", traced_operator(_sign, getattr(operator, _name), False))
    setattr(Size, f"__r{_name}__", traced_operator(_sign, getattr(operator, _name), True))


class ShapeTracer(TorchFunctionMode):  # type: ignore[misc]
    """Follows the formulas of a shape from where a tensor is made to where it is saved."""

    def __init__(self) -> None:
        super().__init__()
        self.shapes: dict[object, tuple[Any, Shape]] = {}

    @staticmethod
    def identity(tensor: Any) -> object:
        return tensor.untyped_storage()._cdata, tuple(tensor.shape), tensor.stride()

    def shape_of(self, tensor: Any) -> Shape:
        return self.shapes.get(self.identity(tensor), (None, tuple(map(str, tensor.shape))))[1]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        for tensor in result if isinstance(result, tuple) else [result]:
            if torch.is_tensor(tensor) and args and self.identity(tensor) not in self.shapes:
                # Holding the tensor keeps its storage's address from being used again.
                self.shapes[self.identity(tensor)] = tensor, self.derived(function, args, tensor)
        return result

    def derived(self, function: Any, args: Any, tensor: Any) -> Shape:
        if not torch.is_tensor(args[0]):
            sizes = args[0] if isinstance(args[0], tuple | list) else args
            is_shape = all(isinstance(size, int) for size in sizes) and tuple(sizes) == tuple(tensor.shape)
            return tuple(map(formula_of, sizes if is_shape else tensor.shape))
        source = list(zip(args[0].shape, self.shape_of(args[0]), strict=True))
        if function in (torch.transpose, torch.Tensor.transpose):
            return tuple(dict(source)[extent] for extent in tensor.shape)
        shape = []
        for axis in range(-tensor.ndim, 0):
            extent, formula = source[axis] if -axis <= len(source) else (0, "")
            parts, rest = divmod(extent, max(tensor.shape[axis], 1))
            is_part = parts > 0 and rest == 0 and (parts == 1 or tensor.shape[axis] > 1)
            shape.append(joined(formula, "//", str(parts)) if is_part else str(tensor.shape[axis]))
        return tuple(shape)


def task_of(name: str) -> str:
    name = name.replace("LMHeadModel", "ForCausalLM")
    endings = [task for task in TASKS if name.endswith(task if task == "Model" else f"For{task}")]
    return endings[0] if endings else ""


def classes_of(config: Any) -> dict[str, Any]:
    """By task, the most usual first."""
    module = sys.modules[type(config).__module__.rpartition(".")[0]]
    found = {}
    for name in sorted(dir(module), key=len, reverse=True):
        model_class = getattr(module, name) if task_of(name) and "PreTrained" not in name else None
        if getattr(model_class, "config_class", None) is type(config):
            found[task_of(name)] = model_class
    return {task: found[task] for task in TASKS if task in found}


def sections_of(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each part of a config, and what formulas put before its keys."""
    yield prefix, config
    for name, part in vars(config).items():
        if isinstance(part, transformers.PreTrainedConfig):
            yield from sections_of(part, prefix if name == "text_config" else f"{prefix}{name}.")


def stated_defaults(config_class: Any) -> Json:
    common = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    fields = [field for field in dataclasses.fields(config_class) if field.name not in common]
    return {field.name: field.default for field in fields if field.default is not dataclasses.MISSING}


def defaults_of(config: Any) -> Json:
    """What a config.json means by leaving a setting out. The language model's settings stand at the top."""
    defaults: Json = {}
    for prefix, section in reversed(list(sections_of(type(config)()))):
        own = {key: value for key, value in stated_defaults(type(section)).items() if value is not None}
        own |= {key: value for key, value in vars(section).items() if key == "tie_word_embeddings"}
        rope = vars(section).get("rope_parameters") or {}
        own |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
        if not prefix and rope.get("rope_type", "default") != "default":
            own["rope_scaling"] = {key: value for key, value in rope.items() if key not in own}
        place = defaults
        for key in prefix.split(".")[:-1]:
            place = place.setdefault(key, {})
        place |= {key: value for key, value in own.items() if not IDLE.search(key)}
    text = json.dumps(dict(sorted(defaults.items(), key=lambda item: isinstance(item[1], dict))))
    return dict(json.loads(text, parse_constant=lambda word: {"__float__": word}))


def saved_tensors(model: Any) -> Json:
    """What `save_pretrained` would write, tied weights included."""
    return dict(revert_weight_conversion(model, model.state_dict()))


def tied_names(model: Any) -> set[str]:
    """The names that `save_pretrained` leaves out."""
    state = model.state_dict()
    return set(revert_weight_conversion(model, {name: state[name] for name in model.all_tied_weights_keys}))


class Drafter:
    def __init__(self, config: Any) -> None:
        self.config = config
        self.classes = classes_of(config)
        self.sizes: dict[str, str] = {}
        self.settings = {
            prefix + key: value for prefix, part in sections_of(config) for key, value in vars(part).items()
        }
        self.derived = self.derived_sizes()
        self.task = next(iter(self.classes))
        self.model, self.shapes = self.trace(self.task)

    def derived_sizes(self) -> dict[str, str]:
        """The settings that the config computes where they are left out."""
        derived = {}
        for prefix, section in sections_of(self.config):
            stated = stated_defaults(type(section))
            sizes = {key: Size(value, prefix + key) for key, value in stated.items() if type(value) is int}
            for key, value in vars(type(section)(**sizes)).items():
                if isinstance(value, Size) and key not in sizes:
                    derived[prefix + key] = value.formula
        if "head_dim" not in self.settings and {"hidden_size", "num_attention_heads"} <= self.settings.keys():
            derived["head_dim"] = "hidden_size // num_attention_heads"
        return derived

    def trace(self, task: str, flipped: str = "") -> tuple[Any, dict[str, Shape]]:
        config = copy.deepcopy(self.config)
        for prefix, section in sections_of(config):
            for key, value in vars(section).items():
                if type(value) is int:
                    vars(section)[key] = Size(value, prefix + key)
                elif prefix + key == flipped:
                    vars(section)[key] = not value
        if "head_dim" in self.derived and not hasattr(text := config.get_text_config(), "head_dim"):
            vars(text)["head_dim"] = Size(text.hidden_size // text.num_attention_heads, "head_dim")
        # No shape has this number, so it can be told from any other.
        config.num_labels = 997
        with torch.device("meta"), ShapeTracer() as tracer:
            model = self.classes[task](config)
            tensors = saved_tensors(model)
        shapes = {name: tracer.shape_of(tensor) for name, tensor in tensors.items()}
        return model, {name: tuple("labels" if a == "997" else a for a in shape) for name, shape in shapes.items()}

    def index_after(self, prefix: str, count: int) -> str:
        """The index that counts what follows `prefix`, or "" if no setting gives their number."""
        is_expert = prefix.endswith("experts.")
        if "{" in prefix and not is_expert:
            return ""
        kind = "experts$" if is_expert else "layers?$|depth$|blocks$"
        names = [name for name, value in self.settings.items() if value == count and re.search(kind, name)]
        words = [word for word in ("vis", "audio", "encoder", "decoder") if word in prefix]
        names.sort(key=lambda name: (-sum(word in name for word in words), "." in name, "hidden" not in name))
        if not names:
            return ""
        part = re.match(r"vision|audio|(num_)?(decoder)", names[0])
        index = "expert" if is_expert else f"{part[2] or part[0]}_layer" if part else "layer"
        if index == "decoder_layer" and not any("encoder" in name for name in self.shapes):
            index = "layer"
        return index if self.sizes.setdefault(f"{index}s", names[0]) == names[0] else ""

    def rows_of(self, shapes: dict[str, Shape]) -> dict[str, tuple[Shape, str]]:
        """By pattern: the shape, and the condition on the layer."""
        counts: dict[str, int] = defaultdict(int)
        for name in shapes:
            for number in re.finditer(r"(?<![^.])\d+(?=\.)", name):
                start = re.sub(r"\.\d+\.", ".{}.", name[: number.start()])
                counts[start] = max(counts[start], int(number[0]) + 1)
        indices = {start: self.index_after(start, count) for start, count in counts.items()}
        layers: dict[str, dict[int, Shape]] = defaultdict(dict)
        for name, shape in shapes.items():
            keys, layer = name.split("."), 0
            for at, key in enumerate(name.split(".")):
                start = re.sub(r"\.\d+\.", ".{}.", "".join(f"{key}." for key in name.split(".")[:at]))
                if key.isdigit() and indices.get(start):
                    keys[at] = f"{{{indices[start]}}}"
                    layer = layer if indices[start] == "expert" else int(key)
            layers[".".join(keys)][layer] = shape
        rows = {}
        for pattern, found in layers.items():
            if len(set(found.values())) > 1:
                doubt(f"{pattern} has several shapes: {sorted(set(found.values()))}")
            index = re.search(r"\{(\w*layer)\}", pattern)
            rows[pattern] = next(iter(found.values())), self.condition_on(index[1], set(found)) if index else ""
        return rows

    def condition_on(self, index: str, layers: set[int]) -> str:
        every = range(self.settings[self.sizes[f"{index}s"]])
        if layers == set(every):
            return ""
        candidates = {f"{index} == 0": {0}}
        for name, value in self.settings.items():
            if type(value) is int and re.search("dense|first|layer", name):
                candidates[f"{index} >= {name}"] = {layer for layer in every if layer >= value}
                candidates[f"{index} < {name}"] = {layer for layer in every if layer < value}
            elif isinstance(value, list) and len(value) == len(every):
                for kind in value:
                    candidates[f"{name}[{index}] == {kind!r}"] = {layer for layer in every if value[layer] == kind}
        fitting = [formula for formula, found in candidates.items() if found == layers] or [f"{index} in {[*layers]}"]
        doubt(f"only some layers have a tensor, perhaps where {fitting[-1]}")
        return fitting[-1]

    def rows(self) -> dict[str, Json]:
        own = self.rows_of(self.shapes)
        shapes = {pattern: shape for pattern, (shape, _) in own.items()}
        conditions = {pattern: [condition] for pattern, (_, condition) in own.items()}
        for name in [name for name, value in self.settings.items() if type(value) is bool and not name.startswith("_")]:
            try:
                other = self.rows_of(self.trace(self.task, name)[1])
            except (ValueError, TypeError, AttributeError, KeyError) as error:
                doubt(f"with {name} flipped, there is no model: {error}")
                continue
            usual, flipped = (name, f"not {name}") if self.settings[name] else (f"not {name}", name)
            for pattern in own.keys() - other.keys():
                conditions[pattern].append(usual)
            for pattern, (shape, condition) in other.items():
                if pattern not in shapes:
                    shapes[pattern], conditions[pattern] = shape, [condition, flipped]
                elif pattern not in own or shape != own[pattern][0]:
                    doubt(f"{pattern} also depends on {name}")
        self.add_tasks(own, shapes, conditions)
        rows = {}
        for pattern, shape in shapes.items():
            condition = " and ".join(filter(None, conditions[pattern]))
            rows[pattern] = ({"if": condition} if condition else {}) | {"shape": list(shape)}
            if any(extent.isdigit() and int(extent) > 4 for extent in shape):
                doubt(f"{pattern} has a size that no formula explains: {shape}")
        return rows

    def add_tasks(self, own: Json, shapes: dict[str, Shape], conditions: dict[str, list[str]]) -> None:
        """Adds the heads of the other classes, and forgets the classes whose bodies have other names."""
        body = f"{self.model.base_model_prefix}."
        tasks = {pattern: [self.task] for pattern in own}
        for task in list(self.classes)[1:]:
            found = self.trace(task)[1]
            other = self.rows_of({(body if task == "Model" else "") + name: shape for name, shape in found.items()})
            if any("{" in pattern and pattern not in other for pattern in own):
                del self.classes[task]
                continue
            for pattern, (shape, _) in other.items():
                if shapes.setdefault(pattern, shape) != shape:
                    doubt(f"{pattern} is {shape} for the task {task}")
                tasks.setdefault(pattern, []).append(task)
        for pattern, found_in in tasks.items():
            if len(found_in) < len(self.classes):
                condition = f"task in {found_in}" if len(found_in) > 1 else f"task == {found_in[0]!r}"
                conditions.setdefault(pattern, []).append(condition)

    def add_roles(self, rows: dict[str, Json]) -> None:
        model = self.model
        state = model.state_dict(keep_vars=True)
        for role, module in (("embedding", model.get_input_embeddings()), ("head", model.get_output_embeddings())):
            names = [name for name, inner in model.named_modules() if inner is module and f"{name}.weight" in state]
            if names and isinstance(module, torch.nn.Embedding | torch.nn.Linear):
                (saved,) = revert_weight_conversion(model, {f"{names[0]}.weight": module.weight})
                rows[saved] |= {"tp": 0, "role": role}
        is_tied = self.settings.get("tie_word_embeddings", True)
        for name in tied_names(model if is_tied else self.trace(self.task, "tie_word_embeddings")[0]) & rows.keys():
            rows[name]["optional" if name.endswith("bias") else "tied"] = "tie_word_embeddings"
        for name in {"score.weight", "classifier.weight"} & rows.keys():
            rows[name]["role"] = "classifier"

    def add_cuts_and_float32(self, rows: dict[str, Json]) -> None:
        plan = self.config.get_text_config().base_model_tp_plan or {}
        styles = {module.rpartition("*.")[2]: style for module, style in plan.items()}
        for pattern, row in rows.items():
            module = pattern.partition("{layer}.")[2].rpartition(".")[0]
            style = styles.get(module, "")
            if "{expert}" in module:
                style = "rowwise" if re.search(r"(down_proj|w2)$", module) else "colwise"
            if "colwise" in style or ("rowwise" in style and len(row["shape"]) == 2):
                row["tp"] = int("rowwise" in style)
            if ".experts." in pattern and "{expert}" not in pattern:
                row["ep"] = 0
            if any(re.search(name, pattern) for name in self.model._keep_in_fp32_modules or ()):
                row["float32"] = "float16"
            if any(re.search(name, pattern) for name in self.model._keep_in_fp32_modules_strict or ()):
                row["float32"] = True

    def draft(self) -> Json:
        rows = self.rows()
        self.add_roles(rows)
        self.add_cuts_and_float32(rows)
        tensors = nested(with_biases_folded(rows))
        if "Model" in self.classes and (body := tensors.get(f"{self.model.base_model_prefix}.")):
            tensors[f"{self.model.base_model_prefix}."] = {"also": {"": True}} | body
        used = set(re.findall(r"[\w.]+", json.dumps([tensors, self.sizes])))
        self.sizes |= {name: f"{name} or {formula}" for name, formula in self.derived.items() if name in used}
        return {
            "version": 1,
            "model_type": self.config.model_type,
            "architecture": type(self.model).__name__,
            "defaults": defaults_of(self.config),
            "sizes": self.sizes,
            "tensors": {"if": f"task in {list(self.classes)}"} | tensors,
        }


def with_biases_folded(rows: dict[str, Json]) -> dict[str, Json]:
    """A bias with a number for each row of its weight becomes the "bias" of that weight."""
    folded = dict(rows)
    for pattern, weight in rows.items():
        name = pattern.removesuffix("weight") + "bias"
        bias = rows.get(name)
        if not pattern.endswith("weight") or not bias or bias["shape"] != weight["shape"][:1] or "optional" in bias:
            continue
        own, shared = (set(row.get("if", "").split(" and ")) - {""} for row in (bias, weight))
        if shared <= own:
            folded[pattern] = weight | {"bias": " and ".join(sorted(own - shared)) or True}
            del folded[name]
    return folded


def nested(rows: dict[str, Json]) -> Json:
    """Rows that start alike become a group, which has their condition if they share one."""
    groups: dict[str, dict[str, Json]] = defaultdict(dict)
    for pattern, row in rows.items():
        first, dot, rest = pattern.partition(".")
        groups[first + dot][rest] = row
    tree: Json = {}
    for key, members in groups.items():
        if len(members) == 1:
            tree |= {key + rest: row for rest, row in members.items()}
            continue
        inner = nested(members)
        conditions = {member.get("if") for member in inner.values()}
        if len(inner) == 1:
            tree |= {key + rest: group for rest, group in inner.items()}
        elif len(conditions) == 1 and None not in conditions:
            bare = {name: {k: v for k, v in member.items() if k != "if"} for name, member in inner.items()}
            tree[key] = {"if": conditions.pop()} | bare
        else:
            tree[key] = inner
    return tree


def formatted(value: Any, start: str = "", indent: str = "") -> str:
    """JSON with a row on a line, and settings in filled lines."""
    line = indent + start + json.dumps(value)
    if not isinstance(value, dict):
        return line
    is_flat = not any(isinstance(member, dict) for member in value.values())
    if len(line) < WIDTH and (is_flat or len(value) == 1):
        return line
    lines: list[str] = []
    may_join = False
    for key, member in value.items():
        text = formatted(member, f"{json.dumps(key)}: ", indent + "  ")
        is_short = bool(indent) and not isinstance(member, dict) and start != '"sizes": '
        if is_short and may_join and len(lines[-1]) + len(text.strip()) + 3 <= WIDTH:
            lines[-1] += ", " + text.strip()
        else:
            lines.append(text)
        may_join = is_short
    return f"{indent}{start}{{\n" + ",\n".join(lines) + f"\n{indent}}}"


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    transformers.logging.set_verbosity_error()
    auto = transformers.AutoConfig
    config = auto.from_pretrained(sys.argv[1]) if Path(sys.argv[1]).exists() else auto.for_model(sys.argv[1])
    print(formatted(Drafter(config).draft()))


if __name__ == "__main__":
    main()
