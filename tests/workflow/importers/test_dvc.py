"""`trimtab import`. The expected arguments are those that DVC 3.68 passes for the same pipelines."""

import pytest
import yaml
from support.in_process import command

from trimtab import UserError

# Writes its other arguments to the file that the first names, each in brackets.
RECORD = 'out=$1; shift; printf "[%s]" "$@" > "$out"\n'
PARAMS = """
    seed: 7
    batch-size: 32
    name: two words
    code: "'a b' c"
    flag: True
    nothing: null
    word: no
    langs: [en, de]
    models: {small: {width: 1}, big: {width: 2}}
    train:
      lr: 0.1
      layers: [1, 2]
      verbose: true
      quiet: False
      title: it's here
      opt: {kind: adam}
"""


@pytest.fixture
def imported(project):
    def convert(pipeline, *words):
        project.write("dvc.yaml", pipeline)
        done = command(project, "import", *words)
        checked = command(project, "validate")
        assert "is valid" in checked.out and not checked.err
        return yaml.safe_load(project.read("workflow.yaml"))["tasks"], done.err

    project.write("record.sh", RECORD)
    project.write("params.yaml", PARAMS)
    return convert


def written(project):
    return {file.name: file.read_text() for file in (project / "out").iterdir()}


def test_commands_get_the_arguments_that_dvc_gives_and_follow_the_params(project, imported):
    project.write("more.json", '{"other": {"k": 1}, "skip": 2}')
    project.write("more.toml", "[t]\nx = 1.5\n")
    project.write("more.py", "class C:\n    Q = [1, 2]\n")
    project.write("sub/own.yaml", "local: 5")
    _, notes = imported(r"""
        vars:
          - more.json:other
          - more.toml
          - more.py
          - {dir: out, version: 1.10, unused: 1, train: {extra: 1}}
        stages:
          quotes:
            cmd: sh record.sh ${dir}/quotes ${name} "${name}" '${name}' 'a${seed}b' "$(echo '${seed} x')"
            outs: ["${dir}/quotes"]
          escapes:
            cmd: sh record.sh out/escapes '\${quotes.seed}' \${UNSET} $UNSET ${code}
            outs: [out/escapes]
          types:
            cmd: sh record.sh out/types ${flag} ${nothing} ${word} ${version} ${batch-size} ${langs[1]}
            outs: [out/types]
          files:
            cmd: sh record.sh out/files ${other.k} ${t.x} ${C.Q[1]}
            outs: [out/files]
          flags:
            cmd: sh record.sh out/flags ${train}
            outs: [out/flags]
          lines:
            wdir: sub
            vars: [own.yaml]
            cmd: |
              cd /
              false; false | sh ../record.sh ../out/lines ${local}
            outs: [../out/lines]
    """)
    project.run()
    assert written(project) == {
        "quotes": "[two][words][two words][two words][a7b][7 x]",
        "escapes": "[${quotes.seed}][a b][c]",
        "types": "[true][None][no][1.1][32][de]",
        "files": "[1][1.5][2]",
        "flags": "[--lr][0.1][--layers][1][2][--verbose][--title][it's here][--opt.kind][adam][--extra][1]",
        "lines": "[5]",
    }
    assert "dvc.yaml:3: more.toml cannot be" in notes
    assert 'dvc.yaml:14: the workflow cannot refer to "batch-size"' in notes

    changes = ("seed=$(id)", "train.layers=[3]", "train.verbose=false", "train.quiet=true", "code=other")
    run = project.run(*(f"-p{change}" for change in changes), code=1)
    assert (run.states["types"], run.states["escapes"]) == ("cached", "failed")
    assert "code changed" in run.err
    assert project.read("out/quotes").endswith("[a$(id)b][$(id) x]")
    assert project.read("out/flags").startswith("[--lr][0.1][--layers][3][--quiet][--title]")


def test_a_loop_becomes_a_matrix_or_else_a_task_for_each_item(project, imported):
    project.write(".dvc/config", "[parsing]\n    bool = boolean_optional\n    list = append\n")
    tasks, notes = imported("""
        stages:
          list:
            foreach: ${langs}
            do: {cmd: "sh record.sh out/${item} '${item}'", outs: ["out/${item}"]}
          map:
            foreach: {uk: {sizes: [1, 2], fast: true}, us: {sizes: [3], fast: false}}
            do: {cmd: "sh record.sh out/${key} ${item}", outs: ["out/${key}"]}
          maps:
            foreach: [{id: a, rate: 2.50}, {id: b, rate: 1e-3}]
            do: {cmd: "sh record.sh out/${item.id} ${item.rate}", outs: ["out/${item.id}"]}
          model:
            foreach: ${models}
            do: {cmd: "sh record.sh out/${key} ${item.width}", outs: ["out/${key}"]}
          chain:
            foreach: [{from: en, to: "x${seed}"}, {from: "x${seed}", to: y}]
            do:
              cmd: cp out/${item.from} out/${item.to}
              deps: ["out/${item.from}"]
              outs: ["out/${item.to}"]
          grid:
            matrix: {lang: "${langs}", seed: [1]}
            cmd: sh record.sh out/${key} ${item.seed} ${seed}
            deps: ["out/${item.lang}"]
            outs: ["out/${key}"]
          nested:
            matrix: {pair: [[1, 2], [3, 4]]}
            cmd: sh record.sh out/${key} ${item.pair[1]}
            outs: ["out/${key}"]
    """)
    assert [name for name in tasks if "matrix" in tasks[name]] == ["list", "map", "maps", "grid"]
    assert 'dvc.yaml:12: each item of "models" became a task' in notes
    project.run("-p", "langs=[en, fr]", "-p", "models.big.width=9")
    assert written(project) == {
        "en": "[en]",
        "fr": "[fr]",
        "uk": "[--sizes][1][--sizes][2][--fast]",
        "us": "[--sizes][3][--no-fast]",
        "a": "[2.5]",
        "b": "[0.001]",
        "small": "[1]",
        "big": "[9]",
        "x7": "[en]",
        "y": "[en]",
        "en-1": "[1][7]",
        "fr-1": "[1][7]",
        "pair0": "[2]",
        "pair1": "[4]",
    }


def test_loops_whose_instances_take_turns_make_no_cycle(imported):
    tasks, _ = imported("""
        stages:
          a:
            foreach: [{in: record.sh, out: a1}, {in: b1, out: a2}]
            do: {cmd: x, deps: ["${item.in}"], outs: ["${item.out}"]}
          b:
            foreach: [1, 2]
            do: {cmd: x, deps: ["a${item}"], outs: ["b${item}"]}
    """)
    assert list(tasks) == ["a-0", "a-1", "b-1", "b-2"]


def test_metrics_become_results_and_no_file_of_a_frozen_or_persisting_stage_is_cleared(project, imported):
    project.write("cold.txt", "frozen\n")
    project.write("log.txt", "earlier\n")
    _, notes = imported("""
        stages:
          cold: {cmd: exit 1, frozen: true, outs: [cold.txt]}
          log:
            cmd: cat cold.txt >> log.txt
            deps: [cold.txt]
            outs: [log.txt: {persist: true}]
          count:
            cmd: mkdir live; printf '{"lines":%s}' $(wc -l < log.txt) > live/metrics.json
            deps: [log.txt]
            outs: [live]
          score:
            cmd: ["echo '{\\"f1\\": 0.5}' > test.json", "echo 'f1: 0.75' > train.yaml", touch table.csv]
            metrics: [test.json: {cache: false}, train.yaml, table.csv]
          always: {cmd: "true", deps: [cold.txt], always_changed: true}
        metrics: [live/metrics.json]
    """)
    tasks = project.run().tasks
    assert project.read("log.txt") == "earlier\nfrozen\n" and tasks["count"]["results"] == {"lines": 2}
    assert tasks["score"]["results"] == {"test": {"f1": 0.5}, "train": {"f1": 0.75}}
    assert [name for name, state in project.run().states.items() if state == "cached"] == ["score"]
    assert [line.split(":")[1] for line in notes.splitlines()] == ["2", "6", "13"]


@pytest.mark.parametrize(
    "reader",
    [
        "{cmd: ./train, params: [seed]}",
        "{cmd: './train > ${seed}.log', params: [seed]}",
        "{cmd: ./train, params: [params.yaml: null]}",
        "{cmd: ./train, deps: [params.yaml]}",
        "{cmd: ./train --config params.yaml}",
        "{cmd: python train.py}",
    ],
)
def test_a_param_that_a_script_would_not_see_is_refused(project, imported, reader):
    project.write("train.py", "import dvc.api\nparams = dvc.api.params_show()")
    _, notes = imported(f"stages:\n  split: {{cmd: 'echo ${{seed}}'}}\n  train: {reader}")
    assert "dvc.yaml:3: these tasks open params.yaml themselves: train." in notes
    with pytest.raises(UserError, match='"seed" is given a new value, but task "train"'):
        command(project, "run", "-p", "seed=1")


def test_what_is_not_carried_over_is_named_with_its_line(project):
    project.write(
        "ml/dvc.yaml",
        """
        stages:
          get data:
            desc: "Fetches it.\\nrun: no"
            cmd: ./get $DVC_ROOT
            meta: {owner: x}
            deps:
              - s3://bucket/raw
              - not-pulled.csv
              - ../shared.csv
            plots: [loss.csv: {x: step}]
        artifacts: {model: {path: model.pt}}
        """,
    )
    project.write("shared.csv", "")
    done = command(project, "import", "ml", "--to", "-")
    expected = {4: "DVC_ROOT", 5: "meta", 7: "URL", 8: "dvc pull", 9: "--to", 10: "out: x", 11: "artifacts"}
    for note, (line, word) in zip(done.err.splitlines(), expected.items(), strict=True):
        assert note.startswith(f"ml/dvc.yaml:{line}: ") and word in note
    assert "# Fetches it." in done.out and not (project / "ml/workflow.yaml").exists()
    command(project, "import", "ml", "--to", ".")
    assert yaml.safe_load(project.read("workflow.yaml"))["tasks"]["get-data"] == {
        "run": "cd ml\nset +u\n./get $DVC_ROOT\n",
        "inputs": ["ml/not-pulled.csv", "shared.csv"],
        "outputs": ["ml/loss.csv"],
        "cache": False,
    }


def test_no_file_is_overwritten(project):
    project.write("dvc.yaml", "stages: {a: {cmd: x}}")
    project.workflow("mine")
    (project / "link.yaml").symlink_to("elsewhere")
    for words in ((), ("--to", "dvc.yaml"), ("--to", "link.yaml")):
        with pytest.raises(UserError, match="exists already"):
            command(project, "import", *words)
    assert project.read("workflow.yaml") == "mine" and not (project / "elsewhere").exists()


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("", "1:1: a DVC pipeline is one map"),
        ("tasks: {}", '1:1: the file has no key "tasks"'),
        ("stages: {}", "no stage to run"),
        ("stages: {a: {dep: []}}", '1:14: .* Did you mean "deps"'),
        ("stages: {a: {outs: [x]}}", 'has no "cmd"'),
        ("stages: {a: {cmd: x, deps: y}}", '1:28: "deps" must be a list'),
        ("stages: {a: {cmd: 'x ${sed}'}}", '1:19: there is no value "sed".* Did you mean "seed"'),
        ("stages: {a: {cmd: 'x ${langs}'}}", "cannot put a list in text"),
        ("stages: {a: {foreach: '${seed}', do: {cmd: x}}}", "must be a list or a map"),
        ("stages: {a: {foreach: [1]}}", 'needs "do"'),
        ("vars: [seed: 1]\nstages: {a: {cmd: 'x ${seed}'}}", '2:19: "seed" is defined twice'),
        ("vars: [gone.yaml]\nstages: {a: {cmd: x}}", '1:8: there is no file "gone.yaml"'),
        ("stages: {a: {cmd: x, outs: [o]}, b: {cmd: x, outs: [o]}}", '"o" of task "b" is also written'),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(project, imported, pipeline, message):
    with pytest.raises(UserError, match=message):
        imported(pipeline)
    assert not (project / "workflow.yaml").exists()


def test_a_shell_variable_that_a_param_now_hides_is_named(project, imported):
    project.write("params.yaml", "seed: 1")
    _, notes = imported("stages:\n  a:\n    desc:\n    cmd: echo $seed ${seed}")
    assert "dvc.yaml:4: $seed now gives the param" in notes
