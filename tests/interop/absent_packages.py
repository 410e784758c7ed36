"""Lets Megatron-Bridge and NeMo be imported without the gigabytes that they need for data, logging and GPUs.

Nothing that is installed is changed, and nothing that builds, saves or loads a model is replaced.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
import types


class _Anything(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _Anything(name, (_Nothing,), {})


class _Nothing(metaclass=_Anything):
    """Serves as a base class, a decorator and a constant."""

    def __init__(self, *_, **__): ...

    def __bool__(self):
        return False

    def __call__(self, *given, **_):
        return given[0] if given else None

    def __getattr__(self, name):
        return getattr(_Nothing, name)()


class _Stub(types.ModuleType):
    __path__, __version__ = [], "2.0.0"

    def __getattr__(self, name):
        return getattr(_Nothing, name)


class _Finder:
    def __init__(self, is_absent):
        self.is_absent = is_absent

    def find_spec(self, name, *_):
        frame, top = sys._getframe(1), name.split(".")[0]
        while "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        if isinstance(sys.modules.get(top), _Stub) or self.is_absent(top, frame.f_code.co_filename):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Stub(spec.name)

    def exec_module(self, _): ...


def stub_when(is_absent):
    """Answers an import that would fail with a stub, if `is_absent(package, the file that asks)`."""
    sys.meta_path.append(_Finder(is_absent))


def stub(*names):
    sys.modules.update({name: _Stub(name) for name in names})


def without_init(name, **exports):
    """Makes a package known without running its __init__.py, which imports every model that the trainer has.

    `exports` are the names that it offers all the same, each with its module.
    """

    def export(wanted):
        if wanted not in exports:
            raise AttributeError(wanted)
        return getattr(importlib.import_module(exports[wanted], name), wanted)

    package = sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
    package.__getattr__ = export
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, package)
