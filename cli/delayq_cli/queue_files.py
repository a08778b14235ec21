"""Reads DelayedQueue resources from a YAML file, which may hold other resources too."""

import codecs
import re
import sys
from pathlib import Path
from typing import Any

import click
import yaml

from delayq.errors import InvalidError
from delayq.model.names import QueueName
from delayq.model.spec import QueueSpec, parse_spec
from delayq.pod.credentials import read_file
from delayq.pod.names import API_VERSION
from delayq_cli.kubectl_yaml import Loader
from delayq_cli.terminal import safe

_SLIPS = {
    r"^ *\t": "indent with spaces, not tabs",
    r"\u00a0": "replace the no-break spaces near it with plain ones",
    r"^```": "remove the Markdown fence",
    r"cron: +[*@]": "put the cron expression in quotes",
}
_METADATA = {
    *("name", "namespace", "labels", "annotations", "finalizers", "ownerReferences", "generateName"),
    *("uid", "resourceVersion", "generation", "selfLink", "managedFields"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
}


def load_queues(path: Path | str) -> list[tuple[QueueName, QueueSpec]]:
    """Read the queues that a file defines. The path `-` is standard input."""
    where = str(path)
    queues: dict[QueueName, QueueSpec] = {}
    for resource in _resources(where, sys.stdin.buffer.read() if where == "-" else read_file(Path(path))):
        if str(resource.get("kind")).lower() != "delayedqueue" and "delayq.dev" not in str(resource.get("apiVersion")):
            continue
        try:
            name, spec = _queue(resource)
        except InvalidError as error:
            raise InvalidError(f"{where}: {error.field}", error.problem) from None
        if name in queues:
            raise InvalidError(where, f"defines {name} twice")
        queues[name] = spec
    if not queues:
        raise InvalidError(where, f"holds no resource with apiVersion: {API_VERSION} and kind: DelayedQueue")
    return list(queues.items())


def _resources(where: str, data: bytes) -> list[dict[str, Any]]:
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        documents = []
        loader = Loader(text)
        while loader.check_data():  # type: ignore[no-untyped-call]
            if isinstance(document := loader.get_data(), dict):
                documents.append(document)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidError(where, f"line {line} is not UTF-8; save the file as UTF-8") from None
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, and the file may hold a Secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        near = "\n".join(text.splitlines()[max(line - 2, 0) : line])
        advice = "".join(f"; {advice}" for pattern, advice in _SLIPS.items() if re.search(pattern, near, re.MULTILINE))
        raise InvalidError(where, f"line {line} is not valid YAML: {error.problem}{advice}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InvalidError(where, "is not YAML text; save it as UTF-8, with no control characters") from None
    for warning in loader.warnings:
        click.echo(safe(f"Warning: {where}: {warning}"), err=True)
    lists = [document["items"] for document in documents if isinstance(document.get("items"), list)]
    return documents + [item for items in lists for item in items if isinstance(item, dict)]


def _queue(resource: dict[str, Any]) -> tuple[QueueName, QueueSpec]:
    for field, wanted in (("apiVersion", API_VERSION), ("kind", "DelayedQueue")):
        if resource.get(field) != wanted:
            raise InvalidError(field, f"must be {wanted}")
    for field in resource.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
        raise InvalidError(str(field), "is not a field of the resource; settings go under spec")
    return _name(resource.get("metadata")), parse_spec(resource.get("spec"))


def _name(metadata: object) -> QueueName:
    if not isinstance(metadata, dict) or metadata.get("name") is None:
        raise InvalidError("metadata.name", "is required")
    for field in metadata.keys() - _METADATA:
        raise InvalidError(f"metadata.{field}", "is not a field of metadata; check its spelling and its indentation")
    for field in ("name", "namespace"):
        if not isinstance(metadata.get(field), str | None):
            raise InvalidError(f"metadata.{field}", "must be a string; put it in quotes")
    for field in ("labels", "annotations"):
        pairs = metadata.get(field) or {}
        if not isinstance(pairs, dict) or any(isinstance(value, dict | list) for value in pairs.values()):
            raise InvalidError(f"metadata.{field}", "must map names to strings; check the indentation under it")
    return QueueName(metadata.get("namespace") or "default", metadata["name"])
