"""The OpenAPI description, made from the same table as the routes."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from witty_insight import __version__
from witty_insight.model.json_text import Json
from witty_insight.query import Queries

Handler = Callable[[Request, Queries], Response]
ATIF = "ATIF"

_REFERENCE = "#/components/schemas/{}"
_PATH_PARAMETER = re.compile(r"\{(\w+)(?::(\w+))?\}")
_FAILURES = {
    "400": "A parameter is wrong, or an id is ambiguous.",
    "401": "The bearer token is needed.",
    "403": "The request came from another site's page.",
    "404": "Nothing has this id.",
    "503": "The store cannot be read.",
}


def _form(summary: str, fields: Sequence[str], responses: dict[str, str]) -> Json:
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in fields}}
    responses = responses | {"403": _FAILURES["403"], "413": "The form is too long."}
    return {
        "summary": summary,
        "tags": ["viewer"],
        "requestBody": {"content": {"application/x-www-form-urlencoded": {"schema": schema}}},
        "responses": {status: {"description": text} for status, text in responses.items()},
    }


_LOGIN = {"303": "Logged in, and sent to `next`.", "401": "That is not the token."}
_TAGGING = {"303": "Done, and sent to the session's page."} | _FAILURES
_ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
_FORMS = {
    "/login": {
        "get": {
            "summary": "The login form",
            "tags": ["viewer"],
            "responses": {"200": {"description": "A page."}},
        },
        "post": _form("Gives a browser a cookie for the token", ("token", "next"), _LOGIN),
    },
    "/logout": {
        "post": _form("Ends the cookie and every copy of it", (), {"303": "Sent to the login form."})
    },
    "/sessions/{id}/tags": {
        "post": _form(
            "Sets a tag, KEY=VALUE, or removes a key. A fleet lacks it.", ("tag", "remove"), _TAGGING
        )
        | {"parameters": [_ID]}
    },
}


class Parameter(NamedTuple):
    name: str
    description: str
    schema: Json = {"type": "string"}  # noqa: RUF012
    required: bool = False


class Operation(NamedTuple):
    path: str
    handler: Handler | None
    """None for one that needs neither the store nor the token, and is routed apart."""
    summary: str
    answer: Any = "text/html"
    """A media type, `ATIF`, or the type that is sent as JSON."""
    parameters: Sequence[Parameter] = ()


class Failure(msgspec.Struct, omit_defaults=True):
    error: str
    hint: str = ""
    matches: list[str] = []


def describe(operations: Sequence[Operation]) -> Json:
    from witty_insight.atif.schema import AtifTrajectory

    types = [Failure, *(one.answer for one in operations if not isinstance(one.answer, str))]
    schemas, components = msgspec.json.schema_components(types, ref_template=_REFERENCE.format("{name}"))
    by_type = dict(zip(types, schemas, strict=True))
    atif = AtifTrajectory.model_json_schema(ref_template=_REFERENCE.format("{model}"))
    components |= atif.pop("$defs")
    by_type[ATIF] = atif
    return {
        "openapi": "3.1.0",
        "info": {"title": "Witty-Insight", "version": __version__},
        "security": [{}, {"token": []}],
        "paths": _FORMS
        | {_PATH_PARAMETER.sub(r"{\1}", one.path): {"get": _operation(one, by_type)} for one in operations},
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(operation: Operation, schemas: dict[Any, Json]) -> Json:
    def content(answer: Any) -> Json:
        return {"application/json": {"schema": schemas[answer]}} if answer in schemas else {answer: {}}

    in_path = [
        {"name": name, "in": "path", "required": True}
        | {
            "schema": {"type": "integer", "minimum": 0}
            if kind == "int"
            else {"type": "string", "minLength": 1}
        }
        for name, kind in _PATH_PARAMETER.findall(operation.path)
    ]
    responses: Json = {"200": {"description": operation.summary, "content": content(operation.answer)}}
    for status, description in _FAILURES.items() if operation.handler else ():
        responses[status] = {"description": description, "content": content(Failure) | content("text/html")}
    if any(parameter.name == "known" for parameter in operation.parameters):
        responses["204"] = {"description": "Nothing has changed."}
    return {
        "summary": operation.summary,
        "tags": ["api" if operation.path.startswith("/api/") or not operation.handler else "viewer"],
        "parameters": in_path
        + [{"in": "query", **parameter._asdict()} for parameter in operation.parameters],
        "responses": responses,
    }
