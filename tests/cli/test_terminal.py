import pytest
from support.terminal import Terminal


def test_a_live_view_gives_way_to_a_closing_table(project):
    project.workflow(r"""
        tasks:
          train:
            run: |
              printf '[bold]plain\033[2J\n10%%\r50%%'
              until [ -e go ]; do sleep .02; done
              echo 'accuracy=0.9' > "$TRIMTAB_RESULTS"
          after: {needs: [train], run: "true"}
    """)
    terminal = Terminal(project, "run")
    terminal.expect("s 50%")
    assert "after pending" in terminal.text and "1 running, 1 pending" in terminal.text
    (project / "go").touch()
    text = terminal.finish(0)
    assert "Run my-proj" in text and "train | [bold]plain" in text and "pending" not in text
    assert "TASK STATE TIME RESULTS" in text and "s accuracy=0.9" in text


@pytest.mark.parametrize(
    ("keys", "code", "state"),
    [(b"yes\n", 0, "succeeded"), (b"n\n", 0, "skipped"), (b"\x03", 130, "cancelled")],
)
def test_approval_is_asked_at_the_terminal(project, keys, code, state):
    project.workflow("tasks: {ship: {approve: true, run: touch shipped}}")
    terminal = Terminal(project, "run")
    terminal.expect("Run ship? [y/n]")
    terminal.type(keys)
    assert f"ship {state}" in terminal.finish(code)
    assert (project / "shipped").exists() == (state == "succeeded")


def test_a_long_transfer_has_a_progress_bar_and_can_be_interrupted(project):
    with (project / "huge").open("wb") as sparse:
        sparse.truncate(500 * 10**9)
    project.workflow("tasks: {t: {run: 'true', inputs: [huge]}}")
    terminal = Terminal(project, "run")
    terminal.expect("of 500.0 GB huge")
    terminal.type(b"\x03")
    assert "t cancelled" in terminal.finish(130)
    (project / "huge").unlink()


def test_the_question_stays_below_other_tasks_output(project):
    project.workflow("""
        tasks:
          ship: {approve: true, run: "true"}
          talk: {run: "until [ -e go ]; do sleep .02; done; echo chatter"}
    """)
    terminal = Terminal(project, "run")
    terminal.expect("Run ship? [y/n]")
    (project / "go").touch()
    terminal.expect("\ntalk | chatter\nRun ship? [y/n]")
    terminal.type(b"y\n")
    terminal.finish(0)
