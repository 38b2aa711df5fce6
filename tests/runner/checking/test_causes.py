"""A check tells the cause of a divergence by the words of its message, so those words must stay in the messages."""

import ast
from pathlib import Path

import pytest

import runner
from runner.checking.causes import _CAUSES

# For each phrase, the module of every message that has it.
MESSAGES = {
    "If it is the same write": ["execution/divergence.py"],
    "already went ahead with other arguments": ["execution/divergence.py"],
    "was already made with this key and other arguments": ["execution/calls/replay.py", "execution/keys.py"],
    "has not come to": ["execution/divergence.py", "authoring/starting_over.py"],
    "A branch is gone": ["execution/divergence.py"],
    "has lost an item": ["execution/divergence.py"],
    "The approval of step": ["execution/waits/approval.py"] * 2,
    "A saga is half undone": ["execution/divergence.py"],
    "is to be undone, but": ["execution/undoing.py"],
    "has been undone, but": ["execution/calls/writes.py"],
    "does not fit its type": ["execution/values/codec.py"],
    "in answer to an error": ["execution/divergence.py"],
}


def strings_in(module):
    """The module's string literals and the fixed parts of its f-strings, without docstrings."""
    nodes = list(ast.walk(ast.parse((Path(runner.__file__).parent / module).read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]


@pytest.mark.parametrize("words", _CAUSES)
def test_the_words_that_tell_a_cause_are_in_its_messages(words):
    modules = MESSAGES[words]
    found = [module for module in set(modules) for text in strings_in(module) if words in text]
    assert sorted(found) == sorted(modules), "Reword runner/checking/causes.py together with the message."
