import os
import shutil

import pytest
from made_up import HOSTILE, add_repro, cell, save

from ddp_repros.base.errors import UserError
from ddp_repros.catalogue import matrix, repro
from ddp_repros.results import record
from ddp_repros.views import picture
from ddp_repros.views.site import write_site


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    return path


@pytest.fixture(scope="module")
def browser(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=list(picture.OFFLINE))


def write(folder, stacks=None):
    write_site(folder, repro.catalogue(), stacks or list(matrix.load().stacks.values()))


@pytest.fixture
def visit(browser, project, tmp_path):
    """Writes the site and opens a page from disk. Any script error, failed load or request elsewhere fails the test."""
    context, faults = browser.new_context(viewport={"width": 1400, "height": 900}), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("requestfailed", faults.append)
    page.on("request", lambda request: request.url.startswith(tmp_path.as_uri()) or faults.append(request))

    def call(name, stacks=None):
        write(tmp_path / "site", stacks)
        page.goto(f"{tmp_path.as_uri()}/site/{name}")
        return page

    yield call
    context.close()
    assert not faults


@pytest.fixture
def three(project):
    bug = add_repro(project, 1)
    save(bug, "torch-2.3", "fail", evidence="Kaboom in the reducer"), save(bug, "torch-2.3", "pass", fix="mend")
    save(bug, "torch-2.4", "pass"), save(bug, "torch-2.5", "fail", digest="older")
    save(bug, "torch-2.0", "error", cause="It stops earlier.")
    save(bug, "torch-2.3-with-torch-2.4.0", "fail", versions={"torch": "2.4.0"})
    save(bug, "torch-2.3", "pass", ranks=4)
    pitfall = add_repro(project, 2, kind="hang", category="pitfall", library="peft", needs='device = "cpu"')
    for stack, failures in (("torch-2.3", 3), ("torch-2.4", 7)):
        save(pitfall, stack, "fail", label="validation only", failures=failures, runs=20)
    add_repro(project, 3, kind="crash", needs='device = "cuda"')


def shown(page):
    return [text[:6] for text in page.locator("tbody th a:visible").all_inner_texts()]


def test_the_matrix_says_everything_in_text(visit, three):
    page = visit("index.html")
    stacks = page.locator("th.stack").all_inner_texts()
    assert stacks == list(matrix.load().stacks)

    def lane(repro_id, number):
        marks = page.locator(f"#{repro_id} [data-device]").nth(number).locator("td").all_text_contents()
        return {stack: mark for stack, mark in zip(stacks, marks, strict=True) if mark != "?"}

    assert lane("DDP001", 0) == {"torch-2.0": "E", "torch-2.3": "F", "torch-2.4": "P", "torch-2.5": "(F)"}
    assert lane("DDP001", 1) == {"torch-2.3": "P"}
    assert lane("DDP002", 0) == {"torch-2.3": "F!*3/20", "torch-2.4": "F!*7/20"}
    assert "It stops earlier." in page.locator("#DDP001 .error").get_attribute("title")
    assert page.locator("#DDP001 [data-device=cuda] td").inner_text() == "not run on CUDA"
    assert all(word in page.inner_text("#DDP001") for word in ("library bug", "2 ranks", "4 ranks"))
    assert all(word in page.inner_text("#DDP002") for word in ("pitfall", "validation only"))


def test_filters_combine_and_survive_a_reload(visit, three):
    page = visit("index.html")
    for name, value, expected in [
        ("kind", "hang", ["DDP002"]),
        ("library", "torch", ["DDP001", "DDP003"]),
        ("category", "pitfall", ["DDP002"]),
        ("device", "cpu", ["DDP001", "DDP002"]),
    ]:
        page.select_option(f"[name={name}]", value)
        assert shown(page) == expected
        page.select_option(f"[name={name}]", "")
    page.select_option("[name=device]", "cuda")
    page.fill("[name=text]", "reducer KABOOM")
    page.reload()
    assert shown(page) == ["DDP001"] and page.inner_text("#shown") == "1 of 3 repros"
    assert page.locator("#matrix td:visible").all_inner_texts() == ["not run on CUDA"]


def test_a_cell_is_one_click_from_its_evidence_on_the_repros_page(visit, three):
    page = visit("index.html")
    page.click("#DDP001 .fail")
    page.wait_for_selector("details[open]")
    assert "/DDP001.html#torch-2.3-cpu" in page.url
    assert page.locator("details[open] pre").all_inner_texts() == ["Kaboom in the reducer", "made-up pass on torch-2.3"]
    assert 0 <= page.locator("details[open] pre").last.bounding_box()["y"] < 900
    points = page.locator(".timeline").first.locator("li").all_text_contents()
    assert points == ["E2.0.1", "F2.3.1", "F!2.4.0", "P2.4.1"]
    assert page.text_content("#script") == repro.find("DDP001").source
    text = page.inner_text("article")
    for part in ("Cause: a loose_wire.", "Worked in 1 of 1", "Not run on CUDA", "stale: was fail", "It stops earlier."):
        assert part in text


def test_two_stacks_stand_side_by_side_with_differences_first(visit, three, project):
    last = add_repro(project, 4)
    for stack, fixed in (("torch-2.3", "pass"), ("torch-2.4", "fail")):
        save(last, stack, "fail"), save(last, stack, fixed, fix="mend")
    page = visit("compare.html#left=torch-2.3&right=torch-2.4&device=cpu")
    changes = page.locator(".change:visible")
    assert shown(page) == ["DDP001", "DDP004", "DDP002", "DDP001"]
    assert changes.all_inner_texts() == ["differs", "differs", "same", "not compared"]
    assert page.locator(".differs .right").all_inner_texts() == ["pass", "fail\nwith mend: fail"]
    assert "torch 2.3.1 → 2.4.1" in page.inner_text("#pins")
    page.select_option("[name=right]", "torch-2.5")
    assert set(changes.all_inner_texts()) == {"not compared"} and "stale: was fail" in page.inner_text("#comparison")


@pytest.mark.parametrize("name", ["index.html", "DDP001.html", "compare.html#left=torch-2.3&right=torch-2.4"])
def test_log_text_stays_text(visit, project, name):
    text = f"'\"></pre></script>{HOSTILE}"
    script = add_repro(project, 1, title=text, cause=text)
    save(script, "torch-2.3", "fail", evidence=text, hardware=text, label=text, versions={"torch": text})
    save(script, "torch-2.4", "error", cause=text, hardware=text)
    page = visit(name)
    assert page.evaluate("window.hit") is None and page.locator("img").count() == 0
    assert text in page.inner_text("main")


def test_80_repros_by_30_stacks_fit_the_width_and_keep_their_headings_in_view(visit, project):
    stacks = list(matrix.load().stacks.values())
    stacks += [stacks[-1].replace(name=f"torch-3.{n}.1-transformers-5.44.2") for n in range(30 - len(stacks))]
    scripts = [add_repro(project, number, title="A title of a usual length " * 3) for number in range(1, 81)]
    record.save(cell(script, stack, "fail") for script in scripts for stack in stacks)
    page = visit("index.html", stacks)
    assert page.evaluate("document.documentElement.scrollWidth") <= 1400
    page.locator("#DDP080").scroll_into_view_if_needed()
    assert page.locator("th.stack").last.bounding_box()["y"] == pytest.approx(0, abs=1)
    assert page.locator("#DDP080").bounding_box()["height"] < 50


def test_the_picture_is_taken_from_the_record(chromium, three, tmp_path):
    picture.take(tmp_path / "docs" / "matrix.png")
    assert (tmp_path / "docs" / "matrix.png").read_bytes().startswith(b"\x89PNG")


def test_writing_again_removes_only_its_own_pages(project, tmp_path):
    folder, gone = tmp_path / "site", add_repro(project, 2)
    add_repro(project, 1)
    write(folder)
    for name in ("notes.txt", "DDP777.html"):
        (folder / name).write_text("mine")
    gone.path.unlink()
    write(folder)
    assert {path.name for path in folder.glob("DDP*")} == {"DDP001.html", "DDP777.html"}
    assert (folder / "notes.txt").read_text() == "mine"


def test_someone_elses_file_is_never_replaced(cli, project, tmp_path):
    add_repro(project, 1)
    (tmp_path / "index.html").write_text("mine")
    done = cli("report", "--html", tmp_path)
    assert done.returncode == 2 and "index.html is not from an earlier report" in done.stderr
    with pytest.raises(UserError, match="not a folder"):
        write(tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == "mine" and not (tmp_path / "DDP001.html").exists()
