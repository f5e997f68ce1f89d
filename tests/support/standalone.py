"""Makes standalone files, and moves each to where it has nothing beside it."""

import shutil

from .processes import INHERITED, patch
from .snippets import hook_library

NO_ENVIRONMENT = dict.fromkeys(INHERITED)

# Prints a word, and leaves the answer as it is.
SPEAKING_HOOK = """
    CUPATCH_HOOK(cuInit, unsigned flags) {{ puts("{word}"); return CUPATCH_NEXT(flags); }}
"""

# Python that opens its first argument as `library`, from a folder that is then removed.
OPEN_AND_REMOVE = """
import ctypes, shutil, sys, tempfile
with tempfile.TemporaryDirectory() as folder:
    library = ctypes.CDLL(shutil.copy(sys.argv[1], folder))
"""


def speaking_hook(word="hooked", *flags):
    return hook_library(SPEAKING_HOOK.format(word=word), *flags, name=f"lib{word}.so")


def standalone(file, folder, *options):
    """The output has its input's name, alone in a new folder under `folder`."""
    made = patch(file, folder / "made", "--standalone", *options, name=file.name)
    assert [each.name for each in made.parent.iterdir()] == [file.name]
    alone = folder / f"alone{len(list(folder.glob('alone*')))}"
    alone.mkdir()
    return shutil.move(made, alone / file.name)
