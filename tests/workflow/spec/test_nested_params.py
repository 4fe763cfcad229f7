"""Params that are lists and maps, files of params, and matrices over maps."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from trimtab.errors import UserError
from trimtab.workflow.cluster import checking, run_params
from trimtab.workflow.cluster.resource import WorkflowSpec
from trimtab.workflow.core.planner import Planner
from trimtab.workflow.runner.cache.variables import given_to
from trimtab.workflow.spec import loading
from trimtab.workflow.spec.params import Overrides

MODEL = """
params:
  seeds: [1, 2]
  model: {hidden: 64, lr: 1e-3, tag: "1.10", name: net, depth: ~, extra: {}, head: {sizes: [8, 4]}}
tasks: {t: {run: 'echo "$model" $seeds'}}
"""


def parse(text, flags=None, files=None, defaults=None, earlier=None, **options):
    given = Overrides(flags=flags or {}, files=files or {}, earlier=earlier or {})
    return loading.parse(text, Path("w.yaml"), given, param_files=defaults, **options)


def refusal(*words, **options):
    with pytest.raises(UserError) as caught:
        parse(*words, **options)
    return str(caught.value)


def parts(workflow, only=()):
    planner = Planner(workflow, "run", "time", only)
    return {part.name: part for part in iter(lambda: planner.take(0), None)}


def test_each_key_is_a_param_and_a_map_is_json_with_its_scalars_as_typed():
    workflow = parse(MODEL)
    assert workflow.params == {
        "seeds": "[1, 2]",
        "model.hidden": "64",
        "model.lr": "1e-3",
        "model.tag": "1.10",
        "model.name": "net",
        "model.depth": "null",
        "model.extra": "{}",
        "model.head.sizes": "[8, 4]",
    }
    assert workflow.values["model"] == (
        '{"hidden": 64, "lr": 1e-3, "tag": "1.10", "name": "net", "depth": null, "extra": {}, '
        '"head": {"sizes": [8, 4]}}'
    )
    odd = parse("params: {a: [1.10, 010, no, True, .5, 1., +2, 10_000, -0, ., 1e, é]}\ntasks: {t: {run: x}}")
    assert odd.params["a"] == '[1.10, "010", "no", true, 0.5, 1.0, 2, 10000, -0, ".", "1e", "é"]'


@pytest.mark.parametrize(
    ("key", "given", "text", "value"),
    [
        ("hidden", "1.10", "1.10", Decimal("1.10")),
        ("hidden", "[64,32]", "[64,32]", [64, 32]),
        ("name", "{x} y", "{x} y", "{x} y"),
        ("name", "", "", ""),
        ("name", "7", "7", 7),
        ("name", '"7"', "7", "7"),
        ("name", '"hi"', '"hi"', '"hi"'),
        ("tag", "1.20", "1.20", "1.20"),
        ("extra", '{"a": 1}', '{"a": 1}', {"a": 1}),
    ],
)
def test_a_given_key_keeps_its_text_and_gets_its_type_in_the_map(key, given, text, value):
    values = parse(MODEL, {f"model.{key}": given}).values
    assert values[f"model.{key}"] == text
    assert json.loads(values["model"], parse_float=Decimal)[key] == value


def test_flags_win_over_files_and_files_over_a_resumed_run_key_by_key():
    prompt = "a\x85\u2028\n😀\\ud83d"
    files = {
        "a.yaml": "model: {hidden: 2, lr: 2, name: '2'}\nseeds: 5",
        "b.json": json.dumps({"model.lr": 3, "model": {"head": {"sizes": [prompt]}}}, indent="\t"),
    }
    workflow = parse(MODEL, {"model": "{hidden: 4}"}, files, earlier={"model.depth": "1", "model.lr": "1"})
    model = json.loads(workflow.values["model"])
    assert [model[key] for key in ("depth", "name", "lr", "hidden")] == [1, "2", 3, 4]
    assert (model["head"]["sizes"], workflow.params["seeds"]) == ([prompt], "[5]")
    # What a resume and a cluster are given means the same.
    assert parse(MODEL, workflow.given).values == workflow.values
    assert run_params.of(WorkflowSpec(workflow=MODEL, params=workflow.given)) == workflow.params


@pytest.mark.parametrize(
    ("flags", "file", "message"),
    [
        ({"model.hiden": "1"}, None, 'no param "model.hiden". Did you mean "model.hidden"?'),
        ({"lr": "1"}, None, 'Did you mean "model.lr"?'),
        ({"model": "1"}, None, '"model" is a map. Set its keys, such as "model.hidden".'),
        ({"model": "{a: ["}, None, "not valid YAML"),
        ({"seeds.0": "1"}, None, 'Set the whole of "seeds"'),
        ({"seeds": "1,2"}, None, "Give one value, or a list"),
        (
            {},
            "model:\n  hiden: 1",
            'p.yaml:2:3: there is no param "model.hiden". Did you mean "model.hidden"?',
        ),
        ({}, "- 1", "p.yaml:1:1: a file of params must be a YAML or JSON map"),
        ({}, "# nothing", "p.yaml:1:1: the file is empty"),
        ({}, "seeds: " + "[" * 100, "nested too deeply"),
    ],
)
def test_a_wrong_override_is_refused_with_its_place(flags, file, message):
    assert message in refusal(MODEL, flags, file and {"p.yaml": file})


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("run: 'x ${m.b.z}'", 'there is no param "m.b.z". m.b has the key "c".'),
        ("run: 'x ${m.a.z}'", 'm.a is "1", which has no keys'),
        ("run: 'x ${l.2}'", "l is a list, with the items 0 to 1"),
        ("run: 'x $m.a'", "Write ${m.a}."),
        ("run: 'x ${params.m.a}'", "Write the value as ${m.a}."),
        ("run: x, outputs: [o/$m]", '"m" is a map. Put one of its keys in the path'),
        ("run: 'x ${c.b}', matrix: {c: [{a: 1, b: 1}, {a: 2}]}", 'where c is "{"a": 2}". c has the key "a".'),
        ("run: 'x ${c.b}', matrix: {c: $l}", "That is not a map"),
        ("run: x, matrix: {c: [{a: 1}, {a: 2}]}, outputs: [o]", "Put a key of c"),
        ("run: x, matrix: {c: [{a: 1}, {a: 1, b: 2}]}, outputs: ['${c.a}']", "is also written"),
        ("run: x, matrix: {c: [{a: [1]}], d: '${c.a}'}", "a matrix takes its values from a param"),
    ],
)
def test_a_wrong_mention_of_a_key_is_refused(task, message):
    assert message in refusal(f"params: {{m: {{a: 1, b: {{c: 2}}}}, l: [1, 2]}}\ntasks: {{t: {{{task}}}}}")


def test_a_task_gets_only_the_keys_that_it_mentions():
    workflow = parse("""
        params: {data-prep: {dir: raw, state: CA, unused: 1}, sizes: [{n: 8}], grid: {lr: [1, 2]}}
        tasks:
          t:
            matrix: {lr: "${grid.lr}"}
            when: ${data-prep.state} == CA and $lr > 1
            env: {N: "${sizes.0.n}"}
            outputs: ["${data-prep.dir}/$lr"]
            run: |
              x ${data-prep.dir} '${data-prep.hydra}' "\\${data-prep.dir}"
    """)
    (part,) = parts(workflow).values()
    assert part.values == {"lr": "2", "data-prep.dir": "raw", "data-prep.state": "CA", "sizes.0.n": "8"}
    ((variable, _),) = part.task.renamed.items()
    assert part.task.scripts == (f"""x ${{{variable}}} '${{data-prep.hydra}}' "\\${{data-prep.dir}}"\n""",)
    assert (given_to(part, {})[variable], part.outputs[0].path) == ("raw", "raw/2")
    (warning,) = workflow.warnings
    assert "no task mentions ${data-prep.unused}" in warning


def test_a_name_that_is_also_a_task_s_is_a_key_only_if_the_map_has_it():
    text = "params: {train: %s}\ntasks: {train: {run: x}, u: {run: 'x %s'}}"
    assert parse(text % ("{lr: 1}", "${train.lr}")).tasks["u"].needs == ()
    assert parse(text % ("{lr: 1}", "${train.lr} ${train.loss}")).tasks["u"].needs == ("train",)
    assert parse(text % ("'{\"lr\": 1}'", "${train.lr}")).tasks["u"].needs == ("train",)
    assert (
        "For the param, write ${train.epochs}" in parse(text % ("{epochs: 1}", "${train.epoch}")).warnings[-1]
    )
    assert "both a param and the state" in refusal(text % ("{state: 1}", "${train.state}"))


def test_defaults_come_from_files_and_maps_merged_in_order(project):
    project.write("params.yaml", "train: {lr: 1, depth: null, seed: 1}\nbatch-size: 8\nlimit: null")
    project.write("conf/more.json", '{"train": {"lr": 2}}')
    text = "params: [params.yaml, ./conf/more.json, {train: {seed: 3}}]\ntasks: {t: {run: x $train}}"
    workflow = loading.load(project.workflow(text))
    expected = {"train.lr": "2", "train.depth": "null", "train.seed": "3", "batch-size": "8", "limit": "null"}
    assert (workflow.params, workflow.warnings) == (expected, ())
    assert checking.load(text, {}, [], True, workflow.param_files).params == expected
    with pytest.raises(UserError, match=r"must be in spec\.paramFiles"):
        checking.load(f"params: {project / 'params.yaml'}".replace(str(project.root), "."), {}, [], True)


@pytest.mark.parametrize(
    ("source", "content", "task", "message"),
    [
        ("p.yaml", "a: 1\nb: 1", "run: x $a", "no task mentions ${b}, and a program that opens"),
        ("p.yaml", "b: 1", "run: x $b, inputs: [./p.yaml]", 'task "t" has "p.yaml" as an input'),
        ("p.yaml", "b: 2\nPATH: x", "run: x", 'p.yaml:2:1: a param may not be named "PATH"'),
        ("p.yaml", "b: 2\nmax-n: 1", "run: 'x ${max-n}'", 'Try "max_n"'),
        ("p.yaml", "b: 2\nm.a: 1\nm: {a: 2}", "run: x", 'two params are named "m.a"'),
        ("../p.yaml", "", "run: x", "inside the workflow's folder"),
        ("q.yaml", "", "run: x", 'there is no file "q.yaml"'),
        ("p.toml", "", "run: x", "the name of a .yaml or .json file"),
    ],
)
def test_a_file_of_defaults_is_refused_where_it_would_mislead(project, source, content, task, message):
    project.write("p.yaml", content)
    with pytest.raises(UserError) as caught:
        loading.load(project.workflow(f"params: {source}\ntasks: {{t: {{{task}}}}}"), {"b": "2"})
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("maps", "names"),
    [
        ("{name: s, lr: 1}, {name: b, lr: 2}", ["c.name=s", "c.name=b"]),
        ("{name: s, lr: 1, n: 1}, {name: s, lr: 2, n: 1}", ["c.lr=1", "c.lr=2"]),
        ("{lr: 1, o: {k: a b}}, {lr: 1.0}", ['c.lr=1,c.o.k="a b"', "c.lr=1.0"]),
        ("{lr: 1}, {lr: '1'}", [r'c="{\"lr\": 1}"', r'c="{\"lr\": \"1\"}"']),
    ],
)
def test_instances_of_a_matrix_over_maps_have_names_that_only_accepts(maps, names):
    text = f"params: {{all: [{maps}]}}\ntasks: {{t: {{matrix: {{c: $all, i: 1}}, run: 'x ${{c.lr}}'}}}}"
    names = [f"t[{name},i=0]" for name in names]
    assert list(parts(parse(text))) == names
    assert list(parts(parse(text, only=names[1:]), names[1:])) == names[1:]
    assert "Did you mean" in refusal(text, only=[names[0].replace("i=0", "i=1")])


def test_an_instance_s_values_do_not_depend_on_the_other_maps():
    text = "tasks: {t: {matrix: {c: [{name: a, lr: 1, n: 1}, %s]}, when: '${c.lr} < 2', run: 'x ${c.lr}'}}"
    one, other = (parts(parse(text % more)) for more in ("{name: b, lr: 2, n: 1}", "{name: b, lr: 3, n: 2}"))
    assert list(one) == list(other) == ["t[c.name=a]"]
    assert one["t[c.name=a]"].values == other["t[c.name=a]"].values


def test_the_operator_checks_the_paths_of_every_map():
    def text(last):
        maps = [{"dir": f"d{n % 2}", "n": n} for n in range(999)] + [last]
        task = {"matrix": {"c": maps}, "run": "x", "outputs": ["o/${c.dir}/${c.n}"]}
        return json.dumps({"tasks": {"t": task, "u": {"run": "x", "inputs": ["o/d1/997"]}}})

    checking.check_cost(text({"dir": "d1", "n": 0}), {}, [], True)
    with pytest.raises(UserError, match='"o/d0/998"'):
        checking.check_cost(text({"dir": "d0", "n": 998, "x": 1}), {}, [], True)


def test_a_map_with_no_default_keys_takes_a_map_and_nothing_else():
    assert json.loads(parse(MODEL, {"model.extra": "{a: 1}"}).values["model"])["extra"] == {"a": 1}
    assert '"model.extra" is a map' in refusal(MODEL, {"model.extra": "1"})
    assert "put a space after each colon" in refusal(MODEL, {"model": "{hidden:1}"})


def test_a_key_in_single_quotes_stays_as_written_and_takes_no_operator():
    text = "params: {m: {a: 1}}\ntasks:\n  t:\n    run: echo %s"
    assert parse(text % "${m.a} '${m.a}'").tasks["t"].scripts == ("echo ${TRIMTAB_1_m_a} '${m.a}'",)
    assert "cannot apply an operator" in refusal(text % "${m.a:-3}")
