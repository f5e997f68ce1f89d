"""What the stories of fixtures/objects/lifetimes.c do, and so what each tool must report."""

from collections import Counter
from dataclasses import dataclass

from .objects import SKEW

KIB = 1 << 10
MIB = 1 << 20

# With this limit, the 5 MiB of a `Room` fit only while the program holds less than 1 MiB.
LIMIT = 6 * MIB
ROOM = 5 * MIB

# Each of these shares its handles with a kernel that is not swapped.
SWAPPED = ("upper", "shared", "attached", "early", "lasting", "green", "first", "third", "node")


@dataclass
class Launches:
    """A kernel runs that many times. `how` is "direct", or "graph" for one launch of a graph."""

    kernel: str
    times: int
    how: str = "direct"


@dataclass
class Room:
    """The program tries to allocate 5 MiB, while it holds that many bytes."""

    held: int


@dataclass
class Story:
    """A step is one of the above, or "heap", "lines" or "extended", as the program prints them."""

    steps: list
    leaks: list  # the sizes of the device allocations that end with a context
    loads: int  # of images whose kernel allocates
    captures: tuple = ()  # the kernel of each launch that is only captured


STORIES = {
    "created": Story(
        [
            Launches("lower", 1),
            Launches("shared", 1),
            Launches("upper", 2),
            Launches("shared", 2),
            "heap",
            Room(4 * MIB + 2 * KIB),
            Room(KIB),
            Launches("lower", 3),
            Launches("shared", 3),
            Launches("successor", 1),
        ],
        leaks=[KIB, KIB, 4 * MIB],
        loads=4,
    ),
    "attached": Story(
        [
            Launches("attached", 1),
            Launches("attached", 2),
            Room(4 * MIB + KIB),
            Launches("detached", 1),
            Room(KIB),
        ],
        leaks=[KIB, 4 * MIB, KIB],
        loads=2,
    ),
    "primary": Story(
        [
            Launches("lasting", 1),
            Launches("early", 2),
            Room(5 * MIB + KIB),
            Launches("late", 1),
            Launches("lasting", 2),
            "heap",
            Room(MIB + KIB),
            Room(KIB),
        ],
        leaks=[KIB, 4 * MIB, KIB],
        loads=3,
    ),
    "green": Story(
        [
            Launches("green", 1),
            Launches("green", 2),
            Launches("green", 3),
            Room(4 * MIB + KIB),
            Launches("regrown", 1),
            Room(KIB),
        ],
        leaks=[KIB, 4 * MIB, KIB],
        loads=2,
    ),
    "reloaded": Story(
        [
            Launches("first", 1),
            Launches("second", 2),
            Launches("third", 3),
            Launches("fourth", 4),
            "lines",
            Launches("generated", 1),
            "extended",
        ],
        leaks=[KIB],
        loads=4,
    ),
    "captured": Story(
        [
            Launches("node", 1),
            Launches("node", 2, "graph"),
            Launches("othernode", 3, "graph"),
            Launches("othernode", 1, "graph"),
            Launches("node", 1),
        ],
        leaks=[KIB],
        loads=2,
        captures=("node",) * 3 + ("othernode",) * 4,
    ),
}


class Truth:
    """A run of those stories, in which the tools of those names are on."""

    def __init__(self, stories, tools):
        self.stories = [STORIES[name] for name in stories]
        self.tools = set(tools)
        self.steps = [step for story in self.stories for step in story.steps]

    def _fits(self, room):
        return "limit" not in self.tools or room.held + ROOM <= LIMIT

    def _line(self, step):
        if isinstance(step, Launches):
            each = 1 + SKEW * ("swap" in self.tools and step.kernel in SWAPPED)
            return f"{step.kernel} {step.times * each}"
        if isinstance(step, Room):
            return f"room {0 if self._fits(step) else 2}"
        if step == "extended":
            return "extended 701\ngenerated 0" if self.failed else "extended 0\ngenerated 1"
        return f"{step} {int({'heap': 'device-heap', 'lines': 'debug-info'}[step] in self.tools)}"

    @property
    def output(self):
        return "".join(f"{self._line(step)}\n" for step in self.steps)

    def _launches(self, how):
        steps = (step for step in self.steps if isinstance(step, Launches) and step.how == how)
        return Counter(step.kernel for step in steps for _ in range(step.times))

    @property
    def _extended(self):
        return Counter(generated=self.steps.count("extended"))

    @property
    def failed(self):
        """Launches by kernel, as are the next four: those that CUPATCH_FAIL refuses."""
        return +self._extended if "fail" in self.tools else Counter()

    @property
    def direct(self):
        """Those that run, outside a graph."""
        return self._launches("direct") + self._extended - self.failed

    @property
    def ran(self):
        return self.direct + self._launches("graph")

    @property
    def called(self):
        """Each call of a launch function, whatever comes of it."""
        captures = Counter(kernel for story in self.stories for kernel in story.captures)
        return self.direct + self.failed + captures

    @property
    def allocating(self):
        """Those that call malloc and free, once each."""
        return Counter({name: count for name, count in self.ran.items() if name != "generated"})

    @property
    def graph_launches(self):
        return sum(isinstance(step, Launches) and step.how == "graph" for step in self.steps)

    @property
    def loads(self):
        return sum(story.loads for story in self.stories)

    @property
    def memory(self):
        """As the stats have it. Each story holds the most while it tries for room, or 1 KiB."""
        rooms = [step for step in self.steps if isinstance(step, Room)]
        leaks = [size for story in self.stories for size in story.leaks]
        peak = max([KIB, *(room.held + ROOM * self._fits(room) for room in rooms)])
        return {"peak_bytes": peak, "unfreed_allocations": len(leaks), "unfreed_bytes": sum(leaks)}
