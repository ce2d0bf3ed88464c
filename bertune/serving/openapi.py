"""The OpenAPI description of a server, with the fields of the model that it serves."""

from collections.abc import Mapping
from typing import Any

from bertune import __version__
from bertune.processors import requests
from bertune.runs.tool_settings import Sampling

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_FIELDS = {
    requests.TEXT: _TEXT,
    requests.OPTIONAL_TEXT: {"type": ["string", "null"]},
    requests.WORDS: {"type": ["string", "array"], "items": _TEXT},
    requests.TEXTS: {"type": "array", "items": _TEXT, "minItems": 1},
    requests.NUMBERS: {"type": "array", "minItems": 1},
    requests.CELL: {"type": ["string", "number", "boolean", "null"]},
}
# What a row may hold depends on how the model was trained, and only the model can judge it.
_ANY_ROW = {"type": "object", "description": "A row as in the training file. Other columns are passed over."}
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The API key is missing or wrong.",
    403: "The request names another host.",
    413: "The request is over a limit.",
    415: "The content type is not JSON's.",
    422: "A field is missing or wrong.",
    429: "Too many requests are waiting.",
}


def description(about: Mapping[str, Any], has_key: bool) -> dict[str, Any]:
    """`about` is what `/info` gives."""
    names = [task["name"] for task in about["tasks"] if task["name"]]
    forms = [*(form for task in about["tasks"] for form in _input_forms(task)), _ANY_ROW]
    inputs = {"type": "array", "items": {"anyOf": forms}, "maxItems": about["limits"]["inputs"]}
    task = {"enum": [*names, about["title"], None]}
    asked = _object({"inputs": inputs, "task": task, "explain": _FLAG, "unread": _FLAG}, "inputs")
    paths = {
        "/predict": _post("Answers each input.", asked, "predictions"),
        "/info": _get("The model's name, tasks, fields, labels and limits."),
        "/health": _get("Whether the server takes requests.", security=[]),
        "/metrics": _get("Prometheus metrics.", "text/plain"),
    }
    if about["generates"]:
        options = {
            name: {"type": ["integer" if x.kind is int else "number", "null"], "description": x.help}
            | {"minimum": x.minimum, "maximum": x.maximum}
            for name, x in Sampling.declared.items()
        }
        asked = _object({"prompt": _TEXT, "stream": _FLAG, **options}, "prompt")
        paths["/generate"] = _post("Continues a prompt. With stream, as lines of JSON.", asked, "samples")
    found = {"openapi": "3.1.0", "info": {"title": about["model"], "version": __version__}, "paths": paths}
    schemes = {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    # The routes lie beside this description, under whatever prefix a proxy gives them.
    servers = {"servers": [{"url": "."}]}
    return found | servers | ({"components": schemes, "security": [{"key": []}]} if has_key else {})


def _input_forms(task: Mapping[str, Any]) -> list[dict[str, Any]]:
    """By the fields' names, by the columns' names, and by their order."""
    kinds = task["fields"]
    schemas: dict[str, Any] = {name: _FIELDS[kind] for name, kind in kinds.items()} | {
        "id": {"type": ["string", "integer", "null"]}
    }
    required = [name for name, kind in kinds.items() if kind != requests.OPTIONAL_TEXT]
    forms = [_open_object(schemas, *required)]
    if task["columns"]:
        names = {field: task["columns"].get(field, [field]) for field in schemas}
        by_column = {name: schemas[field] for field in schemas for name in names[field]}
        forms.append(_open_object(by_column, *(name for field in required for name in names[field])))
    if len(required) == 1:
        forms.append(schemas[required[0]])
    if len(kinds) > 1:
        in_order = {"prefixItems": [schemas[name] for name in kinds], "minItems": len(required), "items": False}
        forms.append({"type": "array", **in_order})
    return forms


def _open_object(properties: Mapping[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required)}


def _object(properties: Mapping[str, Any], *required: str) -> dict[str, Any]:
    return _open_object(properties, *required) | {"additionalProperties": False}


def _content(schema: Mapping[str, Any], kind: str = "application/json") -> dict[str, Any]:
    return {"content": {kind: {"schema": schema}}}


def _get(summary: str, kind: str = "application/json", **more: Any) -> dict[str, Any]:
    return {"get": {"summary": summary, "responses": {"200": {"description": summary, **_content({}, kind)}}, **more}}


def _post(summary: str, body: Mapping[str, Any], key: str) -> dict[str, Any]:
    refusal = _content(_object({"error": _TEXT}, "error"))
    answer = _content(_object({key: {"type": "array", "items": {"type": "object"}}}, key))
    responses = {"200": {"description": summary, **answer}}
    responses |= {str(status): {"description": words, **refusal} for status, words in _REFUSALS.items()}
    return {"post": {"summary": summary, "requestBody": {"required": True, **_content(body)}, "responses": responses}}
