"""Whatever is given with -p, a run gives a result or a clear error."""

import shutil

import click
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.caps import capped
from support.in_process import command

from trimtab.errors import UserError

# Each use of the param, with a value for which the task must succeed.
USES = {
    "inputs: [], outputs: [$p]": "seen",
    "inputs: [$p]": "data/é 1",
    'inputs: ["*/$p"]': "é 1",
    'inputs: [got: "file://$ROOT/$p"]': "data/é 1",
    'outputs: [seen: "file://$ROOT/published/a$p"]': "é 1",
    "inputs: [], matrix: {m: $p}, when: $m == 1": "[1, 2]",
    "when: $p > 1": "1.5",
    "env: {PYTHONPATH: $p, E: $p$p}, inputs: []": "${p} \"'\\*\n",
    "volumes: {v: {local: $p, version: $p}}, inputs: []": "data",
}
PIECES = [
    *"/.*?[]{}$\"'\\=,~%- \n\x1bé1a\udcff",
    "**",
    "${p}",
    "1e999",
    "nan",
    "9" * 5000,
    "a" * 300,
    "[" * 3000,
]


def test_any_value_gives_a_result_or_a_clear_error(project):
    def succeeds(use, value):
        shutil.rmtree(project.root)
        project.write("data/é 1", "")
        use = use.replace("$ROOT", str(project.root))
        project.workflow(f"""params: {{p: null}}\ntasks: {{t: {{run: 'printf %s "$p" > seen', {use}}}}}""")
        for flags in (["--dry-run"], []):
            try:
                result = command(project, "run", "--json", f"-pp={value}", *flags, code=None)
            except (UserError, click.UsageError):
                return False
        assert "has a bug" not in result.out, result.err
        assert all(task["reason"] for task in result.tasks.values() if task["state"] == "failed")
        succeeded = "succeeded" in result.states.values()
        assert not succeeded or (project / "seen").read_bytes() == value.encode()
        return succeeded

    @settings(max_examples=30)
    @given(st.sampled_from(list(USES)), st.lists(st.sampled_from(PIECES), max_size=4).map("".join))
    @example("when: $p > 1", "2" + "0" * 100_000)
    @example('inputs: [got: "file://$ROOT/$p"]', "a" * 300)
    def try_odd_values(use, value):
        succeeds(use, value)

    # Each thread reserves 72 MB of address space, which counts against the cap.
    @capped(seconds=60, megabytes=1500)
    def check():
        assert [use for use, value in USES.items() if not succeeds(use, value)] == []
        try_odd_values()

    check()


def test_one_value_for_a_param_whose_default_is_a_list_is_that_value(project):
    project.workflow("""
        params: {widths: "[32, 64]", seeds: 1}
        tasks: {t: {matrix: {width: $widths, seed: $seeds}, run: "true"}}
    """)
    for text, widths in (("8", ["8"]), ("wide", ["wide"]), ("[8, 16]", ["8", "16"])):
        planned = project.run("--dry-run", "-p", f"widths={text}", "-p", "seeds=2").states
        assert list(planned) == [f"t[width={width},seed={seed}]" for width in widths for seed in (0, 1)]
    assert "Give one value, or a JSON list" in project.trimtab("run", "-p", "widths=8,16", code=2).err
