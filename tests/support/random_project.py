"""A random project, random edits to it, and the check that its cache gives what no cache gives."""

import json
import random
import shlex

FILES = ["conf/a.yaml", "conf/b.json", "data/x", "data/y", "data/deep/z", "notes.txt"]
MODULES = ["lib.py", "pkg/model.py", "colorsys.py"]
VARIABLES = ["SEED", "batch"]
_PRELUDE = """\
import glob, importlib, os
def text(path):
    return open(path).read() if os.path.exists(path) else None
def module(name):
    try:
        return getattr(importlib.import_module(name), "N", "the standard one")
    except ImportError:
        return None
"""


class RandomProject:
    def __init__(self, project, seed, *, tasks=3, only_the_folder=False, unordered_reads=False):
        """With `only_the_folder`, nothing is used that does not travel to a pod.

        With `unordered_reads`, tasks also read the outputs of tasks that they do not wait for.
        """
        self._unordered_reads = unordered_reads
        self._project, self._random = project, random.Random(seed)
        self._files = FILES if only_the_folder else [*FILES, "../outside/w"]
        self._variables = [] if only_the_folder else VARIABLES
        self.names = [f"t{number}" for number in range(tasks)]
        self._used = set()
        workflow = {name: self._task(name, self.names[:number]) for number, name in enumerate(self.names)}
        project.workflow(json.dumps({"tasks": workflow}))
        for path in (*self._files, *MODULES):
            self._set(path, self._random.choice(["1", "1", None]))

    def _task(self, name, earlier):
        choose, lines, code = self._random.choice, [], []
        for _ in range(3):
            path, module, variable = choose(self._files), choose(MODULES), choose(self._variables or ["NONE"])
            used, line, expression = choose(
                [
                    (path, f"cat {path} 2> /dev/null || echo none", None),
                    (path, f"[ -e {path} ] && echo yes || echo no", None),
                    ("data/y", "ls data 2> /dev/null || true", None),
                    ("data/deep/z", "(find data -type f | sort | xargs cat) 2> /dev/null || true", None),
                    (variable, f'echo "${{{variable}-unset}}"', None),
                    (path, None, f"text({path!r})"),
                    (module, None, f"module({module.removesuffix('.py').replace('/', '.')!r})"),
                    ("conf/b.json", None, "sorted(glob.glob('conf/*'))"),
                    (variable, None, f"os.environ.get({variable!r})"),
                ]
            )
            self._used.add(used)
            lines += filter(None, [line])
            code += filter(None, [expression])
        if code:
            self._project.write(f"{name}.py", _PRELUDE + f"print({', '.join(code)})")
            lines.append(f"python {name}.py")
        if self._unordered_reads:
            # For t0 that is a later task, and for t2 an earlier one that it may not wait for.
            lines.append(f"cksum {'notes.txt' if name == 't1' else 'out/t1'} 2> /dev/null || echo none")
        task = {"cache": True, "outputs": [f"out/{name}"]}
        if earlier and (before := choose([None, *earlier])):
            lines.append(f"cat out/{before}")
            task |= choose(
                [{"inputs": [f"out/{before}"]}, {"needs": [before]}]
                if self._variables
                else [{"inputs": [f"out/{before}"]}]
            )
        return task | {"run": f"({'; '.join(lines)}) > {shlex.quote(f'out/{name}')}"}

    def _set(self, name, value):
        if name in VARIABLES:
            self._project.environment.pop(name, None)
            self._project.environment |= {name: value} if value else {}
        elif value is None:
            (self._project / name).unlink(missing_ok=True)
        else:
            self._project.write(name, f"N = {value}" if name in MODULES else value)

    def edit(self):
        """Most often something that a task uses. Values are few, so earlier states come back."""
        anything = [*self._files, *MODULES, *self._variables]
        name = self._random.choice(
            self._random.choice([anything, *[sorted(self._used - {"NONE"}) or anything] * 3])
        )
        self._set(name, self._random.choice(["1", "2", None]))

    def outputs(self, folder="."):
        return {name: (self._project / folder / "out" / name).read_text() for name in self.names}
