#!/usr/bin/env python3
"""Fails if the files of a crate import each other in a cycle.

    import_cycles.py [FOLDER...]    by default, every crate of the workspace

A file imports another when one of its paths names an item that the other defines or re-exports.
Paths count wherever they stand: in `use`, in code, in macros and in unit tests. To declare a
module, or to pass through one on the way to its child, is no import.
"""

import json
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/
    | [bc]?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'
    | (?:r\#)?\w+ | :: | \S""",
    re.VERBOSE | re.DOTALL,
)
# As in `#[serde(with = "crate::time")]`.
QUOTED_PATH = re.compile(r'"((?:crate|super|self)(?:::\w+)+)"')


@dataclass
class Token:
    text: str
    line: int


@dataclass
class Reference:
    """A path as it is written, such as `super::status::merge`."""

    segments: list[str]
    line: int


@dataclass(eq=False)
class Module:
    file: Path
    # Where the files of its child modules lie.
    folder: Path
    parent: "Module | None" = None
    children: dict[str, "Module"] = field(default_factory=dict)
    functions: set[str] = field(default_factory=set)
    imports: dict[str, list[str]] = field(default_factory=dict)
    globs: list[list[str]] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)

    def root(self) -> "Module":
        return self.parent.root() if self.parent else self

    def descendants(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.descendants()


# For each file, the files that it imports, with the first path that does so.
Graph = dict[Path, dict[Path, Reference]]


def tokenize(source: str) -> deque[Token]:
    tokens: deque[Token] = deque()
    line, position = 1, 0
    for match in TOKEN.finditer(source):
        line += source.count("\n", position, match.start())
        position = match.start()
        if not match[0].startswith(("//", "/*")):
            tokens.append(Token(match[0].removeprefix("r#"), line))
    return tokens


def peek(tokens: deque[Token], index: int = 0) -> str:
    return tokens[index].text if index < len(tokens) else ""


def take(tokens: deque[Token], text: str) -> bool:
    """Removes the next token if it is `text`."""
    found = peek(tokens) == text
    if found:
        tokens.popleft()
    return found


def read_use(tokens: deque[Token], module: Module, prefix: list[str]) -> None:
    """Reads one branch of a `use` tree."""
    segments, line = list(prefix), tokens[0].line
    while peek(tokens).isidentifier():
        segments.append(tokens.popleft().text)
        if not take(tokens, "::"):
            break
    if take(tokens, "{"):
        while tokens and not take(tokens, "}"):
            remaining = len(tokens)
            read_use(tokens, module, segments)
            if not take(tokens, ",") and len(tokens) == remaining:
                tokens.popleft()
    elif take(tokens, "*"):
        module.globs.append(segments)
        module.references.append(Reference([*segments, "*"], line))
    elif segments:
        if segments[-1] == "self" and len(segments) > 1:
            segments.pop()
        name = tokens.popleft().text if take(tokens, "as") else segments[-1]
        module.imports[name] = segments
        module.references.append(Reference(segments, line))


def read_child(tokens: deque[Token], module: Module, explicit_file: str | None) -> None:
    """Reads what follows `mod`: a block, or the name of a file."""
    name = tokens.popleft().text
    folder = module.folder / name
    if take(tokens, "{"):
        child = Module(module.file, folder, module)
        read_block(tokens, child)
    elif explicit_file:
        file = (module.file.parent / explicit_file).resolve()
        child = read_file(file, file.parent, module)
    else:
        file = module.folder / f"{name}.rs"
        child = read_file(file if file.exists() else folder / "mod.rs", folder, module)
    module.children[name] = child


def read_block(tokens: deque[Token], module: Module) -> None:
    """Reads up to the module's closing brace, or to the end of its file."""
    depth, previous = 0, ""
    explicit_file: str | None = None
    while tokens and depth >= 0:
        token = tokens.popleft()
        if token.text in ("{", "}"):
            depth += 1 if token.text == "{" else -1
        elif token.text == "use" and peek(tokens) != "<":
            read_use(tokens, module, [])
        elif token.text == "mod" and peek(tokens, 1) in ("{", ";"):
            read_child(tokens, module, explicit_file)
            explicit_file = None
        elif token.text == "path" and previous == "[" and take(tokens, "="):
            explicit_file = tokens.popleft().text.strip('"')
        elif token.text == "fn" and depth == 0:
            module.functions.add(peek(tokens))
        elif previous == "=" and (quoted := QUOTED_PATH.fullmatch(token.text)):
            module.references.append(Reference(quoted[1].split("::"), token.line))
        elif token.text.isidentifier() and previous != "::" and peek(tokens) == "::":
            segments = [token.text]
            while peek(tokens) == "::" and peek(tokens, 1).isidentifier():
                tokens.popleft()
                segments.append(tokens.popleft().text)
            module.references.append(Reference(segments, token.line))
        previous = token.text


def read_file(file: Path, folder: Path, parent: Module | None) -> Module:
    module = Module(file, folder, parent)
    read_block(tokenize(file.read_text()), module)
    return module


def find_module(scope: Module, name: str, visited: frozenset[tuple[Module, str]]) -> Module | None:
    """The module of this crate that `name` stands for in `scope`, through any re-exports."""
    known = {"crate": scope.root(), "super": scope.parent, "self": scope, **scope.children}
    if name in known or (scope, name) in visited:
        return known.get(name)

    def follow(segments: list[str]) -> Module | None:
        module: Module | None = scope
        for segment in segments:
            module = module and find_module(module, segment, visited | {(scope, name)})
        return module

    paths = [scope.imports[name]] if name in scope.imports else [[*glob, name] for glob in scope.globs]
    return next(filter(None, map(follow, paths)), None)


def imported_files(scope: Module, segments: list[str]) -> Iterator[Path]:
    """The files that define or re-export what a path names."""
    for index, name in enumerate(segments):
        is_last = index == len(segments) - 1
        shares_a_modules_name = is_last and (name in scope.imports or name in scope.functions)
        if name not in ("crate", "super", "self", *scope.children) or shares_a_modules_name:
            yield scope.file
        found = find_module(scope, name, frozenset())
        if found is None:
            return
        scope = found


def import_graph(crate_root: Path) -> Graph:
    graph: Graph = {}
    for module in read_file(crate_root, crate_root.parent, None).descendants():
        imported = graph.setdefault(module.file, {})
        for reference in module.references:
            for file in imported_files(module, reference.segments):
                if file != module.file:
                    imported.setdefault(file, reference)
    return graph


def shortest_cycle(graph: Graph, start: Path) -> list[Path]:
    """The files on the shortest way from `start` back to itself, or none."""
    ways, reached = deque([[start]]), set()
    while ways:
        way = ways.popleft()
        for file in graph[way[-1]]:
            if file == start:
                return way
            if file not in reached:
                reached.add(file)
                ways.append([*way, file])
    return []


def cycles(graph: Graph) -> list[list[Path]]:
    """Short cycles, so many that each file that lies on any cycle shows in one."""
    found: list[list[Path]] = []
    for cycle in sorted((shortest_cycle(graph, file) for file in sorted(graph)), key=len):
        if cycle and not any(cycle[0] in other for other in found):
            found.append(cycle)
    return found


def crate_roots() -> list[Path]:
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    return [Path(target["src_path"]).resolve() for package in packages for target in package["targets"]]


def main() -> int:
    folders = [Path(name).resolve() for name in sys.argv[1:]] or [ROOT]
    roots = [root for root in crate_roots() if any(map(root.is_relative_to, folders))]
    if not roots:
        sys.exit("No crate to check lies there. Name a crate's folder, such as `operator`, or none.")
    count = 0
    for graph in map(import_graph, roots):
        for cycle in cycles(graph):
            count += 1
            print("import cycle:")
            for file, imported in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
                reference = graph[file][imported]
                place, path = f"{file.relative_to(ROOT)}:{reference.line}", "::".join(reference.segments)
                print(f"  {place}: {path} is from {imported.relative_to(ROOT)}")
    if count:
        print("Move what both sides need into a file of its own, and import a sibling by its own path.")
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main())
