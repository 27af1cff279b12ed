"""PySide6 made to behave like PythonQt, and to refuse what PythonQt refuses."""

import inspect

from PySide6 import QtCore, QtGui, QtWidgets

# PythonQt prints an exception in a slot and goes on; the tests fail on any.
slot_errors = []


def wrap(value):
    if isinstance(value, QtCore.QObject):
        return Strict(value)
    return value


def unwrap(value):
    return vars(value)["_target"] if isinstance(value, Strict) else value


def wrapped_call(function):
    return lambda *arguments: wrap(function(*map(unwrap, arguments)))


class Strict:
    """A property hides its getter, new attributes cannot be set, and signals are connected by their signature."""

    def __init__(self, target):
        vars(self)["_target"] = target

    def _property(self, name):
        meta = self._target.metaObject()
        return meta.property(index) if (index := meta.indexOfProperty(name)) >= 0 else None

    def __getattr__(self, name):
        if self._property(name):
            return wrap(self._target.property(name))
        if name.startswith("_"):
            raise AttributeError(name)
        return wrapped_call(getattr(self._target, name))

    def __setattr__(self, name, value):
        found = self._property(name)
        if not (found and found.isWritable() and self._target.setProperty(name, unwrap(value))):
            raise AttributeError(f"{type(self._target).__name__} has no writable property {name}")

    def connect(self, signature, slot):
        known = (
            signature in getattr(self._target, "SIGNALS", ()) or self._target.metaObject().indexOfSignal(signature) >= 0
        )
        assert known, f"{type(self._target).__name__} has no signal {signature}"
        name, parameters = signature.rstrip(")").split("(")
        takes = inspect.signature(slot).parameters.values()
        offered = len(parameters.split(",")) if parameters else 0
        count = offered if any(each.kind == each.VAR_POSITIONAL for each in takes) else min(offered, len(takes))

        def call(*arguments):
            try:
                slot(*arguments[:count])
            except Exception as error:
                slot_errors.append(error)

        getattr(self._target, name).connect(call)
        return True


class Class:
    def __init__(self, real):
        self.real = real

    def __call__(self, *arguments):
        made = self.real(*map(unwrap, arguments))
        return wrap(made)

    def __getattr__(self, name):
        value = getattr(self.real, name)
        return wrapped_call(value) if inspect.isroutine(value) else value


class Module:
    """`qt`: every class in one flat namespace."""

    def __getattr__(self, name):
        for module in QtCore, QtGui, QtWidgets:
            if name.startswith("Q") and hasattr(module, name):
                return Class(getattr(module, name))
        raise AttributeError(name)
