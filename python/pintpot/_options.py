"""Keywords, made from the options that the engine declares."""

import inspect
import json
import numbers
import operator
import os
import reprlib
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pintpot import _core
from pintpot._core import OptionType
from pintpot._errors import ArgumentError

Function = TypeVar("Function", bound=Callable[..., Any])


def as_flag(value: Any) -> bool:
    if isinstance(value, str) or value not in (False, True):
        raise TypeError
    return bool(value)


def as_whole_number(value: Any) -> bytes:
    if isinstance(value, bool) or not -(2**63) <= operator.index(value) < 2**63:
        raise TypeError
    return b"%d" % operator.index(value)


def as_number(value: Any) -> bytes:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError
    return b"%r" % float(value)


def as_text(value: Any) -> bytes:
    text = os.fsencode(value) if isinstance(value, os.PathLike) else str.encode(value, errors="surrogateescape")
    if b"\0" in text:
        raise ValueError
    return text


def as_texts(value: Any) -> list[bytes]:
    if isinstance(value, str | os.PathLike):
        return [as_text(value)]
    return [as_text(each) for each in (sorted(value) if isinstance(value, set | frozenset) else value)]


def as_size(value: Any) -> bytes:
    return as_text(value if isinstance(value, str) else str(int(float(as_number(value)))))


def as_object(value: Any) -> bytes:
    return as_text(value if isinstance(value, str) else json.dumps(dict(value)))


def as_switch(value: Any) -> bytes:
    return as_text(value if isinstance(value, str) else json.dumps(as_flag(value)))


class Kind(NamedTuple):
    annotation: str
    description: str
    convert: Callable[[Any], Any]


KINDS = {
    OptionType.FLAG: Kind("bool", "True or False", as_flag),
    OptionType.INTEGER: Kind("int", "a whole number", as_whole_number),
    OptionType.NUMBER: Kind("float", "a number", as_number),
    OptionType.SIZE: Kind("str | int", 'a size such as "512MiB", or a count of bytes', as_size),
    OptionType.TEXT: Kind("Text", "text with no NUL in it", as_text),
    OptionType.JSON_OBJECT: Kind("str | Mapping[Any, Any]", "a dict that JSON can hold", as_object),
    OptionType.FLAG_OR_TEXT: Kind("bool | str", "True, False or text", as_switch),
    OptionType.LIST: Kind("Text | Iterable[Text]", "text or a list of texts", as_texts),
}


class Option(NamedTuple):
    name: str
    kind: Kind
    help: str = ""

    def converted(self, name: str, value: Any) -> Any:
        try:
            return self.kind.convert(value)
        except (TypeError, ValueError, OverflowError, RecursionError):
            raise ArgumentError(f"`{name}` takes {self.kind.description}, not {reprlib.repr(value)}", name) from None


# Each group's options, under every name that they have.
GROUPS = {
    group: {alias: Option(names[0], KINDS[type], help) for names, type, help in declared for alias in names}
    for group, declared in _core.declared_options().items()
}
# By the name of the function that takes them.
KEYWORDS: dict[str, dict[str, Option]] = {}


def takes(*groups: str, but: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Spells out a function's `**options` in its signature and its docstring."""

    def describe(function: Function) -> Function:
        options = {name: option for group in groups for name, option in GROUPS[group].items() if name not in but}
        KEYWORDS[function.__name__] = options
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        named = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in options]
        function.__signature__ = signature.replace(parameters=own + named)  # type: ignore[attr-defined]
        lines = "\n".join(
            f"{name}: {option.help if name == option.name else f'The same as {option.name}'}"
            for name, option in options.items()
        )
        function.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:\n{textwrap.indent(lines, '    ')}"
        return function

    return describe


def as_path(name: str, value: Any) -> bytes:
    path: bytes = Option(name, Kind("Text", "a path", as_text)).converted(name, value)
    return os.path.expanduser(path)


def checked(function: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options under their first names, as bytes for the engine to parse. None leaves an option unset."""
    options, values = KEYWORDS[function], {}
    for name, value in given.items():
        if name not in options:
            import difflib

            likely = "".join(f": did you mean `{each}`?" for each in difflib.get_close_matches(name, options, 1))
            raise ArgumentError(f"{function}() has no option `{name}`{likely}", name)
        option = options[name]
        if value is None:
            continue
        if option.name in values:
            raise ArgumentError(f"`{option.name}` is given under two of its names", option.name)
        values[option.name] = option.converted(name, value)
    return values
