from playwright.sync_api import expect
from support.lineage import fill, run


def test_two_runs_side_by_side_show_how_their_code_and_data_differ(project, page):
    fill(project)
    first = run(project)
    project.write("train.sh", project.read("train.sh") + "# <img src=x onerror=alert(1)>\n")
    project.write("data/raw.csv", "3\n")
    project.write("long.py", "x = 1\n" * 3100)
    second = run(project)
    page.goto(f"/compare?run={first}&run={second}")
    card = page.locator(".diff")
    expect(card.locator("h2")).to_have_text(f"Changes from {first} to {second}")
    edited, unread = (card.locator("details").filter(has_text=name) for name in ("train.sh", "long.py"))
    expect(edited.locator(".added")).to_have_text("+# <img src=x onerror=alert(1)>")
    expect(edited.locator(".added")).to_be_visible()
    expect(card.get_by_role("row").filter(has_text="data/raw.csv")).to_contain_text("4 B")
    unread.get_by_text("No task read this file.").click()
    expect(unread.get_by_text("106 more lines")).to_be_visible()
