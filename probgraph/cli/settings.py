"""Options made from the estimators' settings: a new field in `models/settings.py` is a new option."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields, make_dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args

import typer

from probgraph.cli.messages import SHORT_NAMES, flag
from probgraph.cli.options import parse_numbers
from probgraph.models.settings import AutoSettings, CommonSettings, HMM4GSettings, LinkSettings, VariationalSettings


class Kind(NamedTuple):
    """A value of --kind."""

    estimator: str  # its name in `probgraph`
    settings: type

    @property
    def fields(self) -> dict[str, Field[Any]]:
        """Its settings by name, with those that all kinds share last."""
        ordered = sorted(fields(self.settings), key=lambda setting: setting in fields(CommonSettings))
        return {setting.name: setting for setting in ordered}


KINDS = {
    "hmm4g": Kind("HMM4G", HMM4GSettings),
    "variational": Kind("VariationalHMM4G", VariationalSettings),
    "auto": Kind("AutoHMM4G", AutoSettings),
    "links": Kind("LinkHMM4G", LinkSettings),
}
# Where kinds share a setting, the first one describes it.
_OWNERS = {name: kind for kind in reversed(KINDS) for name in KINDS[kind].fields}
SETTINGS = {name: KINDS[_OWNERS[name]].fields[name] for kind in KINDS.values() for name in kind.fields}


def _types(setting: Field[Any]) -> tuple[object, ...]:
    """The members of a union, or the one type."""
    return (setting.type,) if setting.type == Sequence[float] else get_args(setting.type) or (setting.type,)


def _option_type(setting: Field[Any]) -> type | None:
    """What typer reads for a setting; None if it cannot be typed on a command line."""
    if setting.metadata["choices"] or Sequence[float] in _types(setting):
        return str
    return next((plain for plain in (bool, int, float, str) if plain in _types(setting)), None)


def _as_typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else "" if value is None else str(value)


def _annotation(setting: Field[Any], option_type: type) -> object:
    """The type of a setting's option, with its names and its help."""
    name, description = setting.name, setting.metadata["description"]
    names = [flag(name)]
    if option_type is bool:
        names = [f"{flag(name)}/{flag('no_' + name)}"]
    elif name in SHORT_NAMES:
        names.append("--" + name.replace("_", "-"))
    if setting.metadata["choices"]:
        description += f" One of {', '.join(setting.metadata['choices'])}."
    shown = [_as_typed(setting.default)]
    for kind, estimator in KINDS.items():
        if name in estimator.fields and estimator.fields[name].default != setting.default:
            shown.append(f"{_as_typed(estimator.fields[name].default)} for {kind}")
    option = typer.Option(
        *names,
        help=description,
        show_default="; ".join(shown) or False,
        metavar="N,N,..." if Sequence[float] in _types(setting) else None,
        rich_help_panel="Fitting" if _OWNERS[name] == "hmm4g" else f"Fitting with --kind {_OWNERS[name]}",
    )
    return Annotated[option_type | None, option]


def _value(setting: Field[Any], typed: Any) -> object:
    """What the estimator takes for what was typed."""
    if Sequence[float] not in _types(setting):
        return typed
    numbers = parse_numbers(flag(setting.name), typed)
    return numbers[0] if len(numbers) == 1 and float in _types(setting) else numbers


@dataclass
class _Fitting:
    """The kind of model, then a field for each setting. One that is None is left to the estimator."""

    kind: Annotated[
        str | None,
        typer.Option(
            help=f"One of {', '.join(KINDS)}; auto chooses its own settings, and links models the edges.",
            rich_help_panel="Fitting",
        ),
    ] = None

    def given(self) -> dict[str, Any]:
        """The settings that the user set."""
        typed = {name: value for name, value in vars(self).items() if name != "kind" and value is not None}
        return {name: _value(SETTINGS[name], value) for name, value in typed.items()}


if TYPE_CHECKING:
    Fitting = _Fitting
else:
    _OPTIONS = [
        (name, _annotation(setting, option_type), field(default=None))
        for name, setting in SETTINGS.items()
        if (option_type := _option_type(setting)) and name != "directed"  # that one says how to read the file
    ]
    Fitting = make_dataclass("Fitting", _OPTIONS, bases=(_Fitting,))
