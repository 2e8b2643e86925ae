"""Seeing how much work a search does."""

from vicinal.search import tree
from vicinal.search.engine import Engine


def watch_tree(monkeypatch, note):
    """Hand `note` the leaves visited and the pairs measured in each kernel call of the trees built from now on."""
    program_for = tree.program_for

    def watched(*given):
        program = program_for(*given)

        def answer(*arguments):
            outcome = program.answer(*arguments)
            note(*outcome[2:4])
            return outcome

        return program._replace(answer=answer)

    monkeypatch.setattr(tree, "program_for", watched)


def watch_pairs(monkeypatch):
    """A list that gets the number of pairs in each call for exact distances."""
    counts, measured = [], Engine.measured

    def counting(engine, queries, pairs, count):
        counts.append(count)
        return measured(engine, queries, pairs, count)

    monkeypatch.setattr(Engine, "measured", counting)
    watch_tree(monkeypatch, lambda _, pairs: counts.append(pairs))
    return counts
