"""PyYAML by the rules of YAML 1.2: `no` and a date are text, `1e-3` is a number, and a repeated key is an error."""

import re
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.constructor import ConstructorError

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+|[0-9][0-9_]*)",
    "float": r"[-+]?(([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
}
_UNCHANGED = {_TAG + name for name in ("null", "merge")}


class _Resolver(yaml.resolver.Resolver):
    """Gives each unquoted value its type."""


_Resolver.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in rules if tag in _UNCHANGED]
    for first, rules in yaml.resolver.Resolver.yaml_implicit_resolvers.items()
}
for _name, _pattern in _SCALARS.items():
    _Resolver.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), None)


class Loader(Composer, _Resolver, yaml.CSafeLoader):
    """libyaml parses, and Python nests the nodes: deep nesting is then a RecursionError, where C would crash."""

    def __init__(self, text: str | bytes) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        mapping, seen = super().compose_mapping_node(anchor), set()
        for key, _ in mapping.value:
            if isinstance(key, yaml.ScalarNode):
                if (key.tag, key.value) in seen:
                    raise ConstructorError(problem=f"found duplicate key {key.value!r}", problem_mark=key.start_mark)
                seen.add((key.tag, key.value))
        return mapping

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        digits = node.value.replace("_", "")
        return int(digits, 10 if digits.lstrip("+-").isdigit() else 0)


Loader.add_constructor(_TAG + "int", Loader.construct_yaml_int)


class _Dumper(yaml.SafeDumper, _Resolver):
    """Quotes each text that `Loader` would read as another type."""


def dump_yaml(document: Any) -> bytes:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, encoding="utf-8")
