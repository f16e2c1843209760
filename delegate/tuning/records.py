"""The file of tuning records. docs/tuning.md gives the format, whose version 1 is fixed."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...converter.errors import LiteclError
from ...kernels_cl.schedules import PACKED_CHANNELS, WINOGRAD_TILES
from ...kernels_cl.targets import TARGETS, Schedule

FORMAT, VERSION = "litecl tuning records", 1

_FIELDS = {field.name: field for field in dataclasses.fields(Schedule) if field.name != "problem"}
_TYPES: dict[object, type] = {"bool": bool, "int": int, "str": str}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", str: "a string", dict: "an object"}
_ALLOWED = {
    "algorithm": ("direct", "dot", "im2col", *WINOGRAD_TILES),
    "arithmetic": tuple(PACKED_CHANNELS),
    "target": tuple(TARGETS),
    "vector_width": (4, 8, 16),
}
_NUMBERS = range(1, 4097)


@dataclass(frozen=True)
class DeviceRecords:
    target: str  # the device's own; a problem's key names the target that it was tuned for
    vector_width: int
    compute_units: int
    schedules: Mapping[str, Schedule]


Records = dict[str, DeviceRecords]  # by the device's name


def fields_of(schedule: Schedule) -> dict[str, Any]:
    """As `Options.schedules` and the file hold them, without those that are at their default."""
    values = {name: getattr(schedule, name) for name in _FIELDS}
    return {name: value for name, value in values.items() if value != _FIELDS[name].default}


def target_of(problem_key: str) -> str:
    return problem_key.partition(" ")[0]


def encode_records(records: Records) -> bytes:
    devices = {
        name: {**vars(device), "schedules": {k: fields_of(s) for k, s in device.schedules.items()}}
        for name, device in records.items()
    }
    document = {"format": FORMAT, "version": VERSION, "devices": devices}
    return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"


def decode_records(data: bytes) -> Records:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise LiteclError("it is not a file of tuning records: it is not JSON") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise LiteclError("it is not a file of tuning records")
    if (version := _member(document, "version", int, "the file")) != VERSION:
        raise LiteclError(f"its records are of version {version}; upgrade litecl to read them")
    devices = _member(document, "devices", dict, "the file")
    return {name: _device(_member(devices, name, dict, "devices"), name) for name in devices}


def _device(entry: dict[str, Any], name: str) -> DeviceRecords:
    schedules = _member(entry, "schedules", dict, name)
    return DeviceRecords(
        _member(entry, "target", str, name),
        _member(entry, "vector_width", int, name),
        _member(entry, "compute_units", int, name),
        {key: _schedule(_member(schedules, key, dict, name), key) for key in schedules},
    )


def _schedule(entry: dict[str, Any], key: str) -> Schedule:
    if unknown := entry.keys() - _FIELDS.keys():
        raise LiteclError(f"{key}: this litecl knows no field {min(unknown)!r}")
    names = [
        n for n, field in _FIELDS.items() if n in entry or field.default is dataclasses.MISSING
    ]
    schedule = Schedule(**{n: _member(entry, n, _TYPES[_FIELDS[n].type], key) for n in names})
    if schedule.half_products and not (" fp16 " in key and "long" not in key):
        raise LiteclError(f"{key}: half_products is only for floats in fp16")
    return schedule


def _member(entry: dict[str, Any], name: str, kind: type, place: str) -> Any:
    value: Any = entry.get(name)
    if type(value) is not kind:
        raise LiteclError(f"{place}: {name!r} must be {_TYPE_NAMES[kind]}")
    is_allowed = kind is dict or value in _ALLOWED.get(name, [value])
    if not is_allowed or (kind is int and value not in _NUMBERS):
        raise LiteclError(f"{place}: {name!r} cannot be {value!r}")
    return value
