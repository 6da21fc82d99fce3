"""Scene graph files, written by users or by `graphs export`."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from scenemill.core.graph import SceneGraph
from scenemill.core.graph_validation import validate_graph
from scenemill.core.label_sets import resolve_source_class
from scenemill.core.labels import LabelSet
from scenemill.core.relations import parse_relation
from scenemill.core.schema import read_config_file
from scenemill.errors import InputError
from scenemill.runtime.outputs import write_atomically

__all__ = ["get_graph_schema", "parse_graph", "read_graph", "write_graph"]

EXTENSIONS = ".json", ".yaml", ".yml"
_MAX_FILE_BYTES = 16 << 20


def read_graph(path: str | PathLike[str], labels: LabelSet | None = None) -> SceneGraph:
    """Read a JSON or YAML graph. With `labels`, nodes may use the classes of that label set."""
    path = Path(path).expanduser()
    return parse_graph(read_config_file(path, _MAX_FILE_BYTES), labels, path)


def parse_graph(values: Any, labels: LabelSet | None = None, origin: object = "the graph") -> SceneGraph:
    """Validate raw values. Raise InputError for unknown classes, dangling edges and contradictions."""
    if isinstance(values, dict):
        values = {key: value for key, value in values.items() if key != "$schema"}
        for key, value in values.items():
            if str(key).lower() == "edges" and isinstance(value, list):
                values[key] = [_parse_edge(raw_edge, origin) for raw_edge in value]
    graph = SceneGraph.parse(values, origin)
    nodes = []
    for node in graph.nodes:
        class_name = resolve_source_class(node.class_name, labels, f"{origin}: node {node.id!r}")
        nodes.append(node.model_copy(update={"class_name": class_name}))
    graph = graph.model_copy(update={"nodes": tuple(nodes)})
    validate_graph(graph, origin)
    return graph


def write_graph(graph: SceneGraph, path: str | PathLike[str]) -> None:
    """Write JSON with one line per node and per edge, for manual editing."""
    values = graph.model_dump(mode="json", exclude_none=True)
    entries = [f'"{key}": {_format_json_value(value)}' for key, value in values.items()]
    with write_atomically(Path(path).expanduser()) as temporary_path:
        temporary_path.write_text("{\n  " + ",\n  ".join(entries) + "\n}\n", encoding="utf-8")


def get_graph_schema() -> dict[str, Any]:
    """Return the JSON Schema of a graph file."""
    schema = SceneGraph.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _format_json_value(value: Any) -> str:
    if value and isinstance(value, list):
        return "[\n    " + ",\n    ".join(json.dumps(item, ensure_ascii=False) for item in value) + "\n  ]"
    return json.dumps(value, ensure_ascii=False)


def _parse_edge(raw_edge: Any, origin: object) -> Any:
    if not isinstance(raw_edge, list | tuple) or len(raw_edge) != 3:
        raise InputError(f'{origin}: {raw_edge!r:.80} is not an edge; write three parts, like ["a", "left of", "b"]')
    try:
        return raw_edge[0], parse_relation(raw_edge[1]), raw_edge[2]
    except ValueError as error:
        raise InputError(f"{origin}: in the edge {raw_edge!r:.200}, {error}") from None
