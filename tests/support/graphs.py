"""What the stories of fixtures/objects/graphs.c do."""

from collections import Counter

# For each launch of a graph: what it adds in all, then the kernels that run.
STORIES = {
    "captured": [(3, "add", "other")] * 4,
    "built": [(15, "add", "add", "add", "add")],
    "library": [(1, "add"), (2, "add")],
    "forked": [(3, "other", "add")],
    "appended": [(3, "other", "add")],
    "recaptured": [(2, "add")] * 2,
    "cloned": [(2, "add"), (1, "other")],
    "conditional": [(2, "other"), (3, "add", "other")],
    "updated": [(1, "add"), (2, "add"), (3, "other"), (4, "add")],
    "set": [(11, "add", "other"), (12, "add", "other"), (22, "add", "add"), (23, "other", "add")],
    "nested": [
        (11, "other", "add"),
        (12, "other", "add"),
        (13, "other", "other"),
        (14, "other", "add"),
    ],
    "set-inside": [(2, "add")],
    "disabled": [(2, "other"), (3, "add", "other")],
    "outlived": [(1, "add"), (1, "add"), (2, "other"), (3, "other")],
    "edited": [(1, "add")],
    "removed": [(1, "add"), (2, "other")],
    "reordered": [(22, "add", "other"), (20, "other")],
    "device-updatable": [(1, "add")],
    "reset": [(1, "add"), (2, "other"), (3, "add")],
    "constant": [(11, "biased"), (21, "biased")],
    "copies-constant": [(11, "biased"), (21, "biased")],
    "sets-constant": [(11, "biased")],
    "memset": [(11, "add"), (21, "add")],
    "host-captured": [(13, "add", "other")] * 2,
    "host-built": [(23, "add", "other")],
    "memory-captured": [(1, "add")] * 2,
    "memory-built": [(1, "add")],
}


def stories(without):
    return [name for name in STORIES if name not in without]


def sums(story, **more):
    """The story's output, where each kernel that is named adds that much more."""
    return "".join(
        f"{total + sum(more.get(kernel, 0) for kernel in kernels)}\n"
        for total, *kernels in STORIES[story]
    )


def counted_launches(story):
    """Kernels in a conditional node are not counted."""
    kernels = (kernel for _, *kernels in STORIES[story] for kernel in kernels)
    return Counter(kernel for kernel in kernels if (story, kernel) != ("conditional", "add"))
