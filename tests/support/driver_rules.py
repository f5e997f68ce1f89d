"""What fixtures/objects/rules.c prints on a real driver, and so must on the test driver."""

from .objects import objects_program
from .processes import run

RULES = {
    "libraries": {
        "the kernel's function is the module's": 1,
        "a kernel as a function": 400,
        "a function as a kernel": 400,
        "a captured node has all three": 1,
        "another context has another function": 1,
        "the context below is current again": 1,
    },
    "green": {
        "the primary context is active": 1,
        "its stream has the green context": 1,
        "it has an id of its own": 1,
        "a reset": 800,
        "its stream afterwards": 709,
        "its function and memory afterwards": 7,
        "active after the last release": 1,
        "active after the last green context": 0,
    },
    "attached": {
        "alive after the first detach": 1,
        "alive after the last": 0,
        "alive after a destroy while attached": 0,
        "the primary context is active after a detach": 1,
    },
    "reset": {
        "active after a reset": 0,
        "an allocation": 709,
        "the stream's context": 709,
        "its device": 0,
        "it is still current, and a retain gives it": 1,
        "plain, managed or pinned memory is left": 0,
        "freeing a pool's memory": 0,
        "the library's kernel adds": 7,
        "the earlier retain still counts": 1,
    },
    "capturing": {
        "asking about the legacy stream": 906,
        "destroying the stream": 0,
        "asking again": 0,
    },
}


def assert_follows_rules(story, on_gpu):
    lines = run(objects_program("rules", on_gpu), story).stdout.splitlines()
    assert lines == [f"{question}: {answer}" for question, answer in RULES[story].items()]
