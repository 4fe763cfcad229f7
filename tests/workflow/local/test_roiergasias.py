import pytest

FILE = """
    version: 0.1
    environment:
      - first-name: Ada
      - greeting: "Hi {{env:first-name}}"
    task:
      - node: node1
        sequential:
          - print: ["{{env:greeting}}", "[{{env:NOT_SET}}]"]
          - environment:
              - first-name: Bo
              - before: "{{env:first-name}}"
      - sequential:
          - print: ["{{env:before}} then {{env:first-name}}"]
          - execute:
              - printenv first-name
              - echo  "a  b" $HOME ; {{env:greeting}}
              - pwd
"""


@pytest.mark.parametrize("flags", [["-f", "{}"], ["--file={}", "-d"], ["{}"]])
def test_a_file_runs_unchanged_with_its_flags(project, tmp_path, flags):
    file = project.write("old.yaml", FILE)
    flags = [flag.format(file) for flag in flags]
    result = project.trimtab("run", *flags, cwd=tmp_path)
    assert result.out == f'Hi Ada\n[]\nAda then Bo\nBo\n"a b" $HOME ; Hi Ada\n{tmp_path}\n'
    assert "{{env:NOT_SET}} is not set" in result.err and ("+ pwd" in result.err) == ("-d" in flags)
    assert "is valid" in project.trimtab("validate", *flags).out


@pytest.mark.parametrize(
    ("command", "shown"), [("ls /no/such/path", "/no/such/path"), ("no-such-program", "")]
)
def test_the_first_failing_command_ends_the_run(project, command, shown):
    project.workflow(f"""
        version: 0.1
        task:
          - sequential: [{{execute: [{command}, touch ran]}}]
          - sequential: [{{execute: [touch ran]}}]
    """)
    result = project.trimtab("run", code=1)
    assert shown in result.out and command.split()[-1] in result.err and not (project / "ran").exists()


def test_a_mistake_has_its_place(project):
    project.workflow("version: 0.1\ntask:\n  - sequential:\n      - exec: [x]")
    assert (
        'workflow.yaml:4:9: a step has no key "exec". Did you mean "execute"?'
        in project.trimtab("validate", code=2).err
    )
