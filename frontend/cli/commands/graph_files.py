"""Commands that show, edit, export and import individual graphs."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from frontend.cli import options
from frontend.cli.options import COMMAND_ORIGIN
from frontend.cli.output import format_graph, print_json, print_result
from scenemill.errors import InputError

EditOptions = list[str] | None
_NUMERIC_VALUE_PATTERNS = {"depth": r"\d{1,9}", "cell": r"\d{0,9}\s*,\s*\d{0,9}"}


def list_graphs(
    collection: options.Collection,
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = 20,
    as_json: options.Json = False,
) -> None:
    """List a collection's first graphs, with their ids."""
    from workers.services import graph_files

    result = graph_files.list_graphs(collection, limit)
    lines = (
        f"{graph.id}  " + ", ".join(f"{count} {class_name}" for class_name, count in graph.nodes.items())
        for graph in result.graphs
    )
    print_result(result.model_dump(mode="json"), as_json, lines)


def show_graph(graph_reference: options.Graph, labels: options.Labels = None, as_json: options.Json = False) -> None:
    """Print a graph's nodes and edges; with --json, its whole file."""
    from workers.services import graph_files

    document = graph_files.open_graph(graph_reference, labels).model_dump(mode="json", exclude_none=True)
    print_result(document, as_json, format_graph(document))


def export_graphs(
    collection: options.Collection, output_directory: options.OutputPath, as_json: options.Json = False
) -> None:
    """Write a collection's graphs as JSON files."""
    from workers.services import graph_files

    result = graph_files.export_graphs(collection, output_directory)
    summary = f"Wrote {result.graph_count} graphs to {result.output_directory}."
    print_result(result.model_dump(mode="json"), as_json, [summary])


def import_graphs(
    paths: Annotated[list[Path], typer.Argument(metavar="FILES...", help="Graph files, or directories of them.")],
    collection: options.TargetCollection,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Validate graph files and store them."""
    from workers.services import graph_files

    result = graph_files.import_graphs(paths, _parse_collection_name(collection), labels)
    summary = f"Added {result.added_count} graphs from {result.file_count} files to collection {collection}."
    print_result(result.model_dump(mode="json"), as_json, [summary])


def show_graph_schema(as_json: options.Json = False) -> None:
    """Print the JSON Schema of graph files."""
    from scenemill.graph_files import get_graph_schema

    print_json(get_graph_schema())


def edit_graph(
    graph_reference: options.Graph,
    remove: Annotated[EditOptions, typer.Option(metavar="ID")] = None,
    add: Annotated[EditOptions, typer.Option(metavar="'CLASS [id=ID] [cell=C,R] [depth=D]'")] = None,
    change: Annotated[EditOptions, typer.Option(metavar="'ID [class=CLASS] [cell=C,R] [depth=D]'")] = None,
    unrelate: Annotated[EditOptions, typer.Option(metavar="'ID ID'")] = None,
    relate: Annotated[EditOptions, typer.Option(metavar="'ID RELATION ID'")] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="A new file, or the one being edited.")
    ] = None,
    collection: Annotated[str | None, typer.Option(metavar="NAME", help="Store the edited graph here.")] = None,
    labels: options.Labels = None,
    as_json: options.Json = False,
) -> None:
    """Create an edited copy of a graph. Options are repeatable, and apply in the order listed here."""
    from scenemill import edits
    from scenemill.core.label_sets import load_label_set
    from scenemill.graph_files import write_graph
    from workers.services import graph_files

    if not (output_path or collection):
        raise InputError("the edited graph would be lost; give --out FILE or --collection NAME")
    if output_path and output_path.expanduser().exists():
        is_input_file = output_path.expanduser().resolve() == Path(graph_reference).expanduser().resolve()
        if not is_input_file:
            raise InputError(f"{output_path}: already exists; choose a new file")
    label_set = load_label_set(labels) if labels else None
    if collection:
        collection = _parse_collection_name(collection)

    graph = graph_files.open_graph(graph_reference, labels)
    for node_id in remove or ():
        graph = edits.remove(graph, node_id)
    for text in add or ():
        class_name, attributes = _parse_node_edit(text, ["id", "cell", "depth"])
        graph = edits.add(graph, class_name, **attributes, labels=label_set)
    for text in change or ():
        node_id, attributes = _parse_node_edit(text, ["class", "cell", "depth"])
        graph = edits.change(graph, node_id, **attributes, labels=label_set)
    for text in unrelate or ():
        tokens = _split_tokens(text, 2, "'ID ID'")
        graph = edits.unrelate(graph, tokens[0], tokens[-1])
    for text in relate or ():
        tokens = _split_tokens(text, 3, "'ID RELATION ID'")
        graph = edits.relate(graph, tokens[0], " ".join(tokens[1:-1]), tokens[-1])

    if output_path:
        write_graph(graph, output_path)
    graph_id = graph_files.store_graph(graph, collection) if collection else graph.pack().id
    result = {
        "id": graph_id,
        "out": str(output_path) if output_path else None,
        "collection": collection,
        "to_lay_out": [node.id for node in graph.nodes if not node.region],
    }
    destinations = " and ".join(str(destination) for destination in (output_path, collection) if destination)
    print_result(result, as_json, [f"Graph {graph_id} is in {destinations}."])


def _parse_collection_name(raw_name: str) -> str:
    from scenemill.config.recipe import Recipe

    return Recipe.parse({"collection": raw_name}, COMMAND_ORIGIN).collections[0]


def _split_tokens(text: str, min_count: int, expected_syntax: str) -> list[str]:
    try:
        tokens = shlex.split(text)
    except ValueError:
        tokens = []
    if len(tokens) < min_count:
        raise InputError(f"cannot parse {text!r}; write {expected_syntax}")
    return tokens


def _parse_node_edit(text: str, allowed_keys: list[str]) -> tuple[str, dict[str, Any]]:
    """Parse `SUBJECT KEY=VALUE ...` into the subject and keyword arguments. Subject and values may contain spaces."""
    subject, *tokens = (token.strip() for token in re.split(r"(?:^|\s)(\w+)\s*=", text))
    attributes: dict[str, Any] = {}
    for key, value in zip(map(str.lower, tokens[::2]), tokens[1::2], strict=True):
        if key not in allowed_keys:
            raise InputError(f"{text!r}: unknown key {key!r}; use {', '.join(allowed_keys)}")
        if key in _NUMERIC_VALUE_PATTERNS and not re.fullmatch(_NUMERIC_VALUE_PATTERNS[key], value):
            raise InputError(f"{text!r}: {value!r} is not a {key}; write depth=3, cell=5,9 or, for any row, cell=5,")
        match key:
            case "cell":
                attributes["cell"] = [int(index) if index.strip() else None for index in value.split(",")]
            case "depth":
                attributes["depth"] = int(value)
            case "class":
                attributes["class_name"] = value
            case _:
                attributes[key] = value
    return subject, attributes
