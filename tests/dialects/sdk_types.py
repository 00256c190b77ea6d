"""Walks the types of the pinned SDKs, so that an upgrade shows what a provider has added."""

import types
import typing
from typing import Annotated, Literal, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035


def members(annotation):
    """The alternatives of a union, however it is wrapped."""
    if hasattr(annotation, "__value__"):
        return members(annotation.__value__)
    origin = get_origin(annotation)
    if origin in (Annotated, Required, NotRequired):
        return members(get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in get_args(annotation) for member in members(argument)]
    return [] if annotation is type(None) else [annotation]


def fields(shape):
    """The annotations of a model or a TypedDict, by their names on the wire. Other types have none."""
    if isinstance(shape, type) and issubclass(shape, BaseModel):
        shape.model_rebuild()
        return {field.alias or name: field.annotation for name, field in shape.model_fields.items()}
    return get_type_hints(shape) if is_typeddict(shape) else {}


def kinds(annotation, tag="type"):
    """The values of `tag` that tell the alternatives of a union apart, each with its alternative."""
    found = {
        value: member
        for member in members(annotation)
        for literal in members(fields(member).get(tag, type(None)))
        if get_origin(literal) is Literal
        for value in get_args(literal)
    }
    assert found, f"{annotation} has no alternative with a {tag}"
    return found


def paths(shape):
    """The dotted name of each field that holds no further object, with that field's types."""
    found = {}
    for name, annotation in fields(shape).items():
        inner = {path: held for member in members(annotation) for path, held in paths(member).items()}
        found |= {f"{name}.{path}": held for path, held in inner.items()} or {name: members(annotation)}
    return found


def with_value(whole, path, value):
    """A copy of an object, with a value at a dotted path."""
    name, _, rest = path.partition(".")
    return {**whole, name: with_value(whole.get(name) or {}, rest, value) if rest else value}
