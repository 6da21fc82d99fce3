"""Loading YAML whose size is bounded even after its aliases are expanded."""

from functools import cache
from itertools import chain
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from scenemill.errors import InputError

_MAX_DEPTH = 64


def load_bounded_yaml(data: bytes, max_bytes: int, origin: object) -> Any:
    """Nested aliases grow exponentially, so the node graph is measured before any value is constructed."""

    @cache
    def measure_expanded_size(node: Node, depth: int) -> int:
        if depth > _MAX_DEPTH:
            raise InputError(f"{origin}: is nested more than {_MAX_DEPTH} levels deep, or contains itself; flatten it")
        if isinstance(node, ScalarNode):
            return len(node.value) + 1
        size = 1
        for child in chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value:
            size += measure_expanded_size(child, depth + 1)
            if size > max_bytes:
                raise InputError(f"{origin}: its aliases expand past the limit of {max_bytes >> 20} MB; remove some")
        return size

    class BoundedConstructor(SafeConstructor):
        def construct_document(self, node: Node) -> Any:
            measure_expanded_size(node, 0)
            return super().construct_document(node)

    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = BoundedConstructor
    return yaml.load(data)
