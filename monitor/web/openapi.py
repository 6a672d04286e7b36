"""The API's description, made from the views' own signatures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import msgspec

from monitor.web.access import Right
from monitor.web.requests import View, types_of

_JSON = "application/json"
_NEEDS = {
    Right.VIEW: "Any token may call it.",
    Right.HANDLE: "It needs an operator, or the loopback console without tokens.",
    Right.OPERATE: "It needs an operator.",
}


class Error(msgspec.Struct):
    error: str


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    view: View
    right: Right = Right.VIEW


def describe(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    types = [Error, *(kind for endpoint in endpoints for kind in types_of(endpoint.view))]
    (error, *references), schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    paths: dict[str, dict[str, Any]] = {}
    for endpoint, given, answer in zip(endpoints, references[::2], references[1::2], strict=True):
        fields, in_path = schemas[given["$ref"].rpartition("/")[2]], re.findall(r"{(\w+)", endpoint.path)
        operation: dict[str, Any] = {
            "operationId": f"{endpoint.method.lower()}_{endpoint.view.__name__}",
            "summary": endpoint.view.__doc__,
            "description": _NEEDS[endpoint.right],
            "parameters": [
                {
                    "name": name,
                    "in": "path" if name in in_path else "query",
                    "required": name in fields["required"],
                    "schema": schema,
                }
                for name, schema in fields["properties"].items()
                if name in in_path or endpoint.method == "GET"
            ],
            "responses": {
                "200": {
                    "description": "The answer.",
                    **_content(answer, "text/csv" if endpoint.path.endswith(".csv") else _JSON),
                },
                "default": {"description": "A refusal, with its cause.", **_content(error)},
            },
        }
        if endpoint.method == "POST":
            operation["requestBody"] = {"required": True, **_content(given)}
        paths.setdefault(re.sub(r":[^}]*", "", endpoint.path), {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Dawnwatch", "version": version("dawnwatch")},
        "servers": [{"url": ".."}],
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _content(schema: dict[str, Any], kind: str = _JSON) -> dict[str, Any]:
    return {"content": {kind: {"schema": schema}}}
