"""Write reference.md from the signatures and docstrings. A test fails when it is out of date."""

import inspect
from pathlib import Path

import vicinal
from vicinal import plot, scaling, spatial, theory

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Reference

Every public name, with its parameters and defaults. `help()` on any of them gives the whole docstring, and
`vicinal COMMAND --help` the [commands](guide/command-line.md). Estimators also have scikit-learn's `get_params`,
`set_params`, and `score` or `transform`. [`vicinal.neighbors`](guide/switching.md) holds the names of
`sklearn.neighbors`. A method without parameters here has those last given for its name.
"""
TOPICS = {
    "Search": "search",
    "Nearest-neighbour estimators": "classify",
    "Trees, outliers, clusters and missing values": "tools",
    "Densities and their classifiers": "density",
    "Choosing k, error bounds and suspect labels": "selection bounds",
    "A learned space": "learned",
    "Editing and cells": "editing voronoi",
    "Tables, reports and model files": "tables study report storage",
}
# Public to the other packages and not to users, or named in the introduction.
INTERNAL = {
    "extended",
    "on_threads",
    "query_within",
    "score",
    "snapshot",
    "visit_first",
    "visit_nearest",
    "visit_within",
}


def call(name, function):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def summary(member):
    return " ".join((inspect.getdoc(member) or "").split("\n\n")[0].split())


def once(method, text, seen):
    is_repeat, seen[method] = seen.get(method) == text, text
    return f"`{method}`" if is_repeat else text


def entry(name, member, seen):
    if not inspect.isclass(member):
        return f"- {call(name, member)}: {summary(member)}"
    if issubclass(member, Exception):
        return f"- `{name}`: {summary(member)}"
    methods = [
        once(method, call(method, function), seen)
        for method, function in inspect.getmembers(member, inspect.isfunction)
        if function.__module__.startswith("vicinal") and not method.startswith(("_", "set_")) and method not in INTERNAL
    ]
    return f"- {call(name, member.__init__)}: {summary(member)}\n  - {', '.join(methods)}"


def section(title, members):
    seen = {}
    return f"\n## {title}\n\n" + "".join(entry(name, member, seen) + "\n" for name, member in members.items())


def functions_of(module):
    found = inspect.getmembers(module, inspect.isfunction)
    return {name: each for name, each in found if name[0] != "_" and each.__module__.startswith(module.__name__)}


def render():
    public = {name: getattr(vicinal, name) for name in vicinal.__all__ if callable(getattr(vicinal, name))}
    text = INTRODUCTION
    for title, packages in TOPICS.items():
        names = [name for name, member in public.items() if member.__module__.split(".")[1] in packages.split()]
        text += section(title, {name: public.pop(name) for name in names})
    assert not public, f"No topic holds {list(public)}"
    text += section("`vicinal.spatial`", {"cKDTree": spatial.cKDTree})
    text += f"- {call('KDTree', spatial.KDTree.__init__)}: {summary(spatial.KDTree)}\n"
    return text + "".join(section(f"`{each.__name__}`", functions_of(each)) for each in (theory, scaling, plot))


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
